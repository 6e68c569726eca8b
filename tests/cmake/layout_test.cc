// The check that every build begins with, on small trees that break its rules.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "tests/support/child.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// The table of folders: each one, and the cell that names those it may use.
std::map<std::string, std::string> documented_folders() {
  std::map<std::string, std::string> folders;
  std::ifstream page(ALLOCTRACE_SOURCE_DIR "/docs/architecture.md");
  for (std::string line; std::getline(page, line);) {
    const size_t end = line.find("/` |");
    if (line.starts_with("| `") && end < line.find(" |"))
      folders[line.substr(3, end - 3)] = line.substr(line.rfind(" | "));
  }
  return folders;
}

class Layout : public ::testing::Test {
 protected:
  void write(const std::string& file, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root_.path(file)).parent_path());
    root_.write(file, text + "\n");
  }

  // Nothing if the check passes.
  std::string faults() const {
    const Outcome outcome = run({CMAKE_PROGRAM, "-DROOT=" + root_.path(), "-P",
                                 ALLOCTRACE_SOURCE_DIR "/cmake/check_layout.cmake"});
    EXPECT_EQ(outcome.status == 0, outcome.err.empty()) << outcome.err;
    return outcome.err;
  }

  ScratchDir root_;
};

TEST_F(Layout, AllowsJustWhatIsDocumented) {
  const auto folders = documented_folders();
  ASSERT_GE(folders.size(), 15);
  for (const auto& [user, allowed] : folders) {
    std::string includes;
    for (const auto& [used, others] : folders) includes += "#include \"" + used + "/a.h\"\n";
    write(user + "/deep/er/user.c", includes);
  }
  const std::string found = faults();
  for (const auto& [user, allowed] : folders) {
    for (const auto& [used, others] : folders) {
      const std::string fault = fmt::format(" {}/deep/er/user.c includes {}/a.h", user, used);
      EXPECT_EQ(found.find(fault) == std::string::npos,
                used == user || allowed.find("`" + used + "`") != std::string::npos)
          << fault;
    }
  }
}

TEST_F(Layout, SeesEverySpellingOfAnInclude) {
  write("cli/a.h", "");
  write("base/angles.cc", "#include <cli/a.h>");
  write("base/spaced.cc", "  #  include\t\"cli/a.h\"  // why; [not");
  write("base/deep/relative.c", "#include <x.h>  // [\n#include \"../../cli/a.h\"");
  write("base/test.cc", "#include \"tests/support/child.h\"");
  write("base/comment.cc", "// #include \"cli/a.h\"");
  const std::string found = faults();
  for (const char* file : {"angles.cc", "spaced.cc", "relative.c", "test.cc"}) {
    EXPECT_THAT(found, HasSubstr(file));
  }
  EXPECT_THAT(found, Not(HasSubstr("comment.cc")));
}

TEST_F(Layout, KeepsLibbpfAndElfutilsInTheirFolders) {
  write("sources/ebpf/a.cc", "#include <bpf/libbpf.h>\n#include \"bpf/tracer.skel.h\"");
  write("symbolizer/inner.h", "#include <elfutils/libdw.h>");
  write("symbolizer/outer.h", "#include \"symbolizer/inner.h\"");
  write("bpf/a.bpf.c", "#include <bpf/bpf_helpers.h>");
  EXPECT_EQ(faults(), "");

  write("daemon/agent/a.cc", "#include <bpf/bpf.h>\n#include \"bpf/deaths.skel.h\"");
  write("cli/a.cc", "#include <gelf.h>\n#include \"symbolizer/outer.h\"");
  const std::string found = faults();
  for (const std::string header : {"bpf/bpf.h", "bpf/deaths.skel.h"}) {
    EXPECT_THAT(found, HasSubstr(header + ", but libbpf stays in sources/ebpf/"));
  }
  for (const std::string header : {"gelf.h", "symbolizer/outer.h"}) {
    EXPECT_THAT(found, HasSubstr(header + ", but elfutils stays in symbolizer/"));
  }
}

}  // namespace
}  // namespace alloctrace::testing

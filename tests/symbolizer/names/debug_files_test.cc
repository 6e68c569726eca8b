// Finding debug information that is not in the module, and refusing what is wrong.

#include <arpa/inet.h>
#include <fcntl.h>

#include <filesystem>
#include <optional>

#include "tests/support/child.h"
#include "tests/support/loopback_listener.h"
#include "tests/symbolizer/names/naming.h"

namespace alloctrace::testing {
namespace {

using namespace std::chrono_literals;
using proto::Frame;
using proto::Module;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// "program" is stripped. "whole" is what it was, and "program.debug" what it lost.
class Stripped : public Naming {
 protected:
  void SetUp() override { prepare(""); }

  void prepare(const std::string& flags) {
    build(flags, "whole");
    expected_ = reference("whole");
    shell("objcopy --only-keep-debug whole program.debug; strip whole -o program");
  }

  std::string build_id(const std::string& file = "program") const {
    return shell("readelf -n " + file + " | awk '/Build ID/ { printf \"%s\", $3 }'");
  }

  std::string install(const std::string& file, const std::string& to) const {
    shell("install -D " + file + " " + to);
    return path(to);
  }

  std::string in_tree(const std::string& root, const std::string& of = "program") const {
    const std::string id = build_id(of);
    return root + "/.build-id/" + id.substr(0, 2) + "/" + id.substr(2) + ".debug";
  }

  Subject name_program() { return name("program", expected_.sites); }

  void expect_found(const std::string& debug_file) {
    const Subject subject = name_program();
    expect_same(subject, expected_);
    EXPECT_EQ(subject.module().debug_file(), debug_file);
  }

  void expect_problem(const ::testing::Matcher<std::string>& problem) {
    const Subject subject = name_program();
    EXPECT_THAT(subject.reasons(), ElementsAre(Frame::UNNAMED_NO_SYMBOL));
    EXPECT_THAT(subject.module().problem(), problem);
  }

  // Names the program as /usr/bin/program of a process whose root is the folder "root".
  Subject name_in_root() {
    Subject subject;
    add_file(subject, "program", expected_.sites);
    subject.recording.mutable_modules(0)->set_path("/usr/bin/program");
    const UniqueFd root(open(path("root").c_str(), O_PATH | O_CLOEXEC));
    subject.sources[0].root_fd = root.get();
    name(subject);
    return subject;
  }

  // Leaves the functions' names in "common.dwz", which "program.debug" calls `link`.
  void share_with_dwz(const std::string& link) const {
    shell("cp program.debug twin.debug; dwz -m common.dwz -M " + link +
          " program.debug twin.debug");
  }

  Reference expected_;
};

TEST_F(Stripped, IsFoundInEachLayoutOfADebugFolder) {
  const std::vector<std::pair<std::string, std::string>> layouts{
      {"program.debug", in_tree("debug")},
      {"program.debug", "debug/" + build_id() + "/debuginfo"},
      {"program.debug", "debug/any-name"},
      {"whole", "debug/usr/bin/unstripped"}};
  build("-O1", "other");
  search_.debug_dirs = {path("debug")};
  for (const auto& [file, place] : layouts) {
    shell("rm -rf debug; install -D other debug/other; echo text >debug/notes");
    expect_found(install(file, place));
  }
}

TEST_F(Stripped, IsFoundByDebugLink) {
  shell("objcopy --add-gnu-debuglink=program.debug program");
  expect_found(path("program.debug"));
  shell("mkdir .debug; objcopy --compress-debug-sections program.debug .debug/program.debug");
  shell("rm program.debug");
  expect_found(path(".debug/program.debug"));
}

TEST_F(Stripped, WithoutABuildIdTheChecksumDecides) {
  prepare("-Wl,--build-id=none");
  shell("objcopy --add-gnu-debuglink=program.debug program");
  expect_found(path("program.debug"));
  shell("echo >>program.debug");
  expect_problem(AllOf(HasSubstr(path("program.debug")), HasSubstr("checksum differs")));
}

TEST_F(Stripped, AFileOfAnotherBuildIsRefused) {
  build("-O1", "other");
  shell("mkdir second");
  search_.debug_dirs = {path("first"), path("second")};
  const std::string wrong = install("other", in_tree("first"));
  expect_problem("refused " + wrong + ", which is of another build (build ID " + build_id("other") +
                 ")");
  expect_found(install("program.debug", in_tree("second")));
}

TEST_F(Stripped, ATruncatedOrUnreadableDebugFileIsExplained) {
  shell("objcopy --add-gnu-debuglink=program.debug program; truncate -s 2000 program.debug");
  expect_problem(HasSubstr("is truncated"));
  shell("objcopy --only-keep-debug -R .debug_abbrev whole program.debug");
  const Subject subject = name_program();
  EXPECT_EQ(subject.module().names(), Module::NAMES_SYMBOL_TABLE);
  EXPECT_THAT(subject.module().problem(), HasSubstr("unusable debug information"));
}

TEST_F(Stripped, AMissingDebugFolderIsReported) {
  search_.debug_dirs = {path("mistyped")};
  expect_problem(HasSubstr("cannot search " + path("mistyped")));
}

TEST_F(Stripped, DwzFilesAreFoundByPathAndByBuildId) {
  share_with_dwz("shared/common.dwz");
  shell("objcopy --add-gnu-debuglink=program.debug program; mv common.dwz away");
  EXPECT_THAT(name_program().module().problem(), HasSubstr("shared/common.dwz"));
  install("away", "shared/common.dwz");
  expect_found(path("program.debug"));

  shell("rm -r shared; mkdir debug; mv program.debug debug/one; mv away debug/two");
  search_.debug_dirs = {path("debug")};
  expect_found(path("debug/one"));
}

TEST_F(Stripped, MiniDebugInfoNamesPrivateFunctions) {
  shell(
      "objcopy -S -w -K '*' -R .comment program.debug mini; xz mini\n"
      "objcopy --add-section .gnu_debugdata=mini.xz program");
  const Subject subject = name_program();
  EXPECT_EQ(subject.module().names(), Module::NAMES_SYMBOL_TABLE);
  for (size_t i = 0; i < expected_.sites.size(); ++i) {
    const std::string& outermost = expected_.calls[i].back();
    ASSERT_EQ(subject.calls(static_cast<int>(i)), Calls{outermost.substr(0, outermost.find(" /"))});
  }
}

TEST_F(Stripped, ExportedFunctionsAreNamedWithoutSectionHeaders) {
  prepare("-rdynamic");
  const std::vector<Calls> with_headers = name_program().all_calls();
  EXPECT_THAT(with_headers, ::testing::Contains(Calls{"main"}));
  // e_shoff, then e_shnum and e_shstrndx.
  shell(
      "dd if=/dev/zero of=program bs=1 seek=40 count=8 conv=notrunc\n"
      "dd if=/dev/zero of=program bs=1 seek=60 count=4 conv=notrunc");
  EXPECT_EQ(name_program().all_calls(), with_headers);
}

TEST_F(Stripped, ATargetsOwnRootIsSearchedAndNeverLeft) {
  const std::string link = in_tree("root/usr/lib/debug");
  shell("mkdir -p $(dirname " + link + "); ln -s $PWD/program.debug " + link);
  EXPECT_THAT(name_in_root().reasons(), ElementsAre(Frame::UNNAMED_NO_SYMBOL));
  install("program.debug", "root" + path("program.debug"));
  expect_same(name_in_root(), expected_);
}

TEST_F(Stripped, AFifoInPlaceOfADebugFileDoesNotBlock) {
  shell(
      "objcopy --add-gnu-debuglink=program.debug program; rm program.debug; mkfifo program.debug");
  expect_problem("");
}

TEST_F(Stripped, ARecordingIsNamedLaterFromItsBuildIds) {
  Subject subject = name_program();
  subject.forget_files();
  name(subject);
  EXPECT_THAT(subject.reasons(), ElementsAre(Frame::UNNAMED_NO_SYMBOL));

  install("program.debug", "debug/any-name");
  search_.debug_dirs = {path("debug")};
  name(subject);
  expect_same(subject, expected_);
}

TEST_F(Stripped, NamesAreNotReplacedByPoorerOnes) {
  Subject subject = name("whole", expected_.sites);
  const std::string before = subject.recording.SerializeAsString();
  subject.forget_files();
  name(subject);
  EXPECT_EQ(subject.recording.SerializeAsString(), before);

  shell("mkdir debug; strip -g whole -o debug/symbols-only");
  search_.debug_dirs = {path("debug")};
  name(subject);
  EXPECT_EQ(subject.recording.SerializeAsString(), before);
}

TEST_F(Stripped, ThePackageComesFromTheTargetsRoot) {
  shell(
      "mkdir -p root/var/lib/dpkg/info; cd root/var/lib/dpkg/info\n"
      "printf '/opt/bin/program\\n/usr/bin/program2\\n' >program.list\n"
      "printf '/.\\n/bin/program\\n' >tools1.2:amd64.list");
  EXPECT_EQ(name_in_root().module().package(), "tools1.2");
}

TEST_F(Naming, ThePackageOfAnInstalledProgramIsTheOneDpkgNames) {
  Subject subject;
  subject.add_module(Module::KIND_FILE, "/usr/bin/xz", {});
  name(subject);
  EXPECT_THAT(shell("dpkg -S bin/xz | grep '/xz$'"), StartsWith(subject.module().package() + ": "));
}

class SplitDwarf : public Naming {
 protected:
  void SetUp() override {
    shell("clang -O2 -g -gsplit-dwarf -fno-exceptions -c $S/program.c $S/shapes.cc");
    shell("clang program.o shapes.o -o program");
    expected_ = reference("program");
  }
  Reference expected_;
};

TEST_F(SplitDwarf, AStaleFileIsRefusedAndAMovedOneIsFound) {
  shell("mkdir moved; mv program.dwo moved; clang -O0 -g -gsplit-dwarf -c $S/program.c");
  EXPECT_THAT(name("program", expected_.sites).module().problem(),
              AllOf(HasSubstr("program.dwo, which is of another build"), HasSubstr("left out")));
  search_.debug_dirs = {path("moved")};
  expect_same(name("program", expected_.sites), expected_);
}

// Nothing else can show from outside that the worker did not parse a file again.
TEST_F(SplitDwarf, AFileIsParsedOnceUntilItChanges) {
  name("program", expected_.sites);
  shell("rm *.dwo");
  expect_same(name("program", expected_.sites), expected_);
  shell("echo >>program");
  EXPECT_THAT(name("program", expected_.sites).module().problem(), HasSubstr("program.dwo"));
}

// Takes connections on loopback and never says a word.
class SilentServer : public testing::LoopbackListener {
 public:
  SilentServer() : LoopbackListener(SOCK_NONBLOCK) {}

  int take_connections() const {
    int count = 0;
    while (UniqueFd(accept(fd(), nullptr, nullptr))) ++count;
    return count;
  }
};

class Debuginfod : public Stripped {
 protected:
  // Serves the folder "served", and returns once all of it is indexed.
  void serve() {
    shell("gcc -shared -fPIC $S/bind_loopback.c -o loopback.so");
    server_.emplace(
        std::vector<std::string>{"debuginfod", "-F", "-c1", "-d", path("index"), path("served")},
        std::vector<std::string>{"LD_PRELOAD=" + path("loopback.so"),
                                 "DEBUGINFOD_CACHE_PATH=" + path("its-cache")});
    ASSERT_TRUE(server_->await(" is the port")) << server_->err();
    const std::string url = "http://127.0.0.1:" + std::to_string(std::stoi(server_->out()));
    search_.debuginfod_urls = {url + "/"};
    search_.debuginfod_cache_dir = path("cache");
    shell(
        "for file in served/*; do\n"
        "  id=$(readelf -n $file | awk '/Build ID/ { print $3 }')\n"
        "  DEBUGINFOD_URLS=" +
        url +
        " timeout 60 sh -c \"until\n"
        "    DEBUGINFOD_CACHE_PATH=\\$(mktemp -dp .) debuginfod-find debuginfo $id\n"
        "  do sleep 0.05; done\"\n"
        "done");
  }

  std::string cached(const std::string& file = "program") const {
    return path("cache/" + build_id(file) + "/debuginfo");
  }

  std::optional<Child> server_;
};

TEST_F(Debuginfod, ServesDebugAndDwzFilesWhichAreThenCached) {
  share_with_dwz("/nowhere/common.dwz");
  shell("mkdir served; mv program.debug common.dwz served");
  ASSERT_NO_FATAL_FAILURE(serve());
  expect_found(cached());
  server_.reset();
  expect_found(cached());
}

TEST_F(Debuginfod, TheCacheKeepsWithinItsSize) {
  build("-Wl,--build-id=0x0123456789abcdef", "second");
  shell("mkdir served; cp whole second served; strip second");
  ASSERT_NO_FATAL_FAILURE(serve());
  search_.debuginfod_cache_bytes = 1000;
  expect_problem(HasSubstr("larger than the cache"));

  search_.debuginfod_cache_bytes = std::filesystem::file_size(path("whole")) * 3 / 2;
  expect_found(cached());
  EXPECT_EQ(name("second", expected_.sites).module().names(), Module::NAMES_DWARF);
  EXPECT_EQ(shell("find $PWD/cache -type f"), cached("second") + "\n");
}

TEST_F(Debuginfod, AnUnknownBuildAndAWrongCachedFileAreExplained) {
  shell("mkdir served");
  build("-O1", "served/other");
  ASSERT_NO_FATAL_FAILURE(serve());
  expect_problem("debuginfod has no file for this build");
  EXPECT_TRUE(name_program().module().problem_is_routine());
  install("served/other", cached());
  expect_problem(HasSubstr("another build"));
  EXPECT_FALSE(std::filesystem::exists(cached()));
}

TEST_F(Debuginfod, ASilentServerIsGivenUpOnceForAllModules) {
  const SilentServer silent;
  search_.debuginfod_urls = {silent.url()};
  search_.debuginfod_deadline = 2s;
  search_.debuginfod_cache_dir = path("cache");
  build("-s -Wl,--build-id=0x0123456789abcdef", "second");
  Subject subject;
  for (const char* file : {"whole", "program", "second"}) add_file(subject, file, expected_.sites);
  name(subject);
  expect_same(subject, expected_);
  EXPECT_THAT(subject.module(1).problem(), AllOf(HasSubstr(silent.url()), HasSubstr("deadline")));
  EXPECT_THAT(subject.module(2).problem(), HasSubstr("deadline"));
  EXPECT_FALSE(subject.module(2).problem_is_routine());
  EXPECT_EQ(silent.take_connections(), 1);
  EXPECT_EQ(shell("find cache -type f"), "");
}

TEST_F(Debuginfod, ASilentServerLeavesTimeForTheNext) {
  install("program.debug", "served/program.debug");
  ASSERT_NO_FATAL_FAILURE(serve());
  const SilentServer silent;
  const std::string working = search_.debuginfod_urls[0];
  search_.debuginfod_urls.assign(30, working);  // each has a thirtieth of the deadline
  search_.debuginfod_urls[0] = silent.url();
  expect_found(cached());
  EXPECT_EQ(silent.take_connections(), 1);
}

TEST_F(Debuginfod, IsNotUsedBecauseOfTheEnvironment) {
  const SilentServer silent;
  setenv("DEBUGINFOD_URLS", silent.url().c_str(), 1);
  symbolizer::Worker fresh;
  Subject subject;
  add_file(subject, "program", expected_.sites);
  symbolizer::name_frames(subject.recording, subject.sources, {}, fresh);
  unsetenv("DEBUGINFOD_URLS");
  EXPECT_EQ(silent.take_connections(), 0);
}

}  // namespace
}  // namespace alloctrace::testing

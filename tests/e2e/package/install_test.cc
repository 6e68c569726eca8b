// `cmake --install`, the .deb and the portable archive, unpacked into scratch folders. guest/
// installs the .deb for real, and ../containers/ runs the image.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "base/files.h"
#include "tests/support/child.h"
#include "tests/support/programs.h"
#include "tests/support/requirements.h"
#include "tests/support/scratch_dir.h"

namespace alloctrace::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::StartsWith;
using Words = std::vector<std::string>;

std::string succeed(const Words& command, const Words& environment = {}) {
  const Outcome outcome = run(command, "", environment);
  EXPECT_EQ(outcome.status, 0) << ::testing::PrintToString(command) << outcome.out << outcome.err;
  return outcome.out;
}

// With a component named, the install_manifest.txt of a real installation is left alone.
void install(const std::string& prefix, const Words& environment = {}) {
  succeed({CMAKE_PROGRAM, "--install", BUILD_DIR, "--prefix", prefix, "--component", "Unspecified"},
          environment);
}

std::string text_of(const std::string& file) { return read_file(file, 1 << 20).value_or(""); }

Words words_of(const std::string& text) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::set<std::string> files_below(const std::string& root) {
  std::set<std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    if (!entry.is_directory()) files.insert(entry.path().lexically_relative(root));
  }
  return files;
}

std::string rendered(const std::string& page) {
  const Outcome outcome = run({"groff", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=200n", page});
  EXPECT_EQ(outcome.err, "");
  return outcome.out;
}

const std::string kSqlite = "/usr/bin/sqlite3";
const std::string kCurl = "/lib/x86_64-linux-gnu/libcurl.so.4";  // dlopened, so ldd omits it

// Copies `files` into the root, with the libraries that they and its own `programs` need.
void add_with_libraries(const std::string& root, const Words& files, const Words& programs = {}) {
  Words needed = files;
  for (const std::string& program : files + programs) {
    for (const std::string& word : words_of(succeed({"ldd", program}))) {
      if (word.starts_with('/')) needed.push_back(word);
    }
  }
  for (const fs::path file : needed) {
    fs::create_directories(root + file.parent_path().string());
    fs::copy_file(file, root + file.string(), fs::copy_options::skip_existing);
  }
}

Words in_root(const std::string& root, const Words& command, const Words& variables = {}) {
  constexpr const char* kEnter = R"(
    for folder in proc sys dev; do mkdir -p "$0/$folder"; mount --rbind /$folder "$0/$folder"; done
    exec env -i "$@")";
  return Words{"unshare", "--mount", "--propagation", "private", "sh", "-ec", kEnter, root} +
         variables + Words{"/usr/sbin/chroot", root} + command;
}

// Adds sqlite3 to `root`, and traces there: with no sources, compiler, headers or other programs in
// reach.
void expect_to_work_alone(const std::string& root, const std::string& prefix) {
  const std::string cli = prefix + "/bin/alloctrace";
  const std::string daemon = prefix + "/bin/alloctraced";
  const std::string& sqlite = kSqlite;
  add_with_libraries(root, {sqlite});
  const auto inside = [&](const Words& command) { return in_root(root, command); };

  succeed(inside({cli, "run", "-o", "/job.alloctrace", "--", sqlite,
                  ":memory:", "SELECT length(randomblob(7000000))"}));
  const auto peak_of = [&](const std::string& file) {
    return nlohmann::json::parse(
        succeed(inside({cli, "report", file, "--view", "peak", "--format", "json"})));
  };
  const nlohmann::json blob = peak_of("/job.alloctrace")["stacks"][0];
  EXPECT_NEAR(blob["bytes"].get<double>(), 7'000'000, 1000);  // sqlite adds a header
  EXPECT_THAT(blob["frames"].dump(), HasSubstr("sqlite3_step"));
  EXPECT_THAT(succeed(inside({cli, "report", "/job.alloctrace", "--format", "html"})),
              HasSubstr("d3js.org"));

  succeed(inside({cli, "run", "--sampler", "-o", "/sampled.alloctrace", "--", sqlite,
                  ":memory:", "SELECT length(randomblob(70000000))"}));
  const nlohmann::json sampled = peak_of("/sampled.alloctrace");
  EXPECT_EQ(sampled["source"]["heap_from"], "sampler");
  EXPECT_THAT(sampled["stacks"][0]["frames"].dump(), HasSubstr("sqlite3_step"));

  Child target(inside({sqlite}));
  target.send("SELECT 'ready';\n");
  ASSERT_TRUE(target.await("ready"));
  const std::string pid = std::to_string(target.pid());
  Child agent(inside({daemon, "--scope-pid", pid}));
  ASSERT_TRUE(agent.await("is listening on /run/alloctrace/api.sock")) << agent.err();
  target.send("CREATE TABLE t AS SELECT randomblob(30000000); SELECT 'grown';\n");
  ASSERT_TRUE(target.await("grown"));
  succeed(inside({cli, "dump", "--pid", pid, "-o", "/now.alloctrace"}));
  EXPECT_THAT(succeed(inside(
                  {cli, "report", "/now.alloctrace", "--view", "resident", "--format", "folded"})),
              HasSubstr("sqlite3_step"));
  agent.signal(SIGTERM);
  EXPECT_EQ(agent.finish().status, 0) << agent.err();
}

TEST(Install, StaysBelowItsPrefixAndNamesNoStagingFolder) {
  for (const std::string prefix : {"/usr", "/opt/tools"}) {
    const ScratchDir stage;
    install(prefix, {"DESTDIR=" + stage.path()});
    EXPECT_THAT(files_below(stage.path()), Each(StartsWith(prefix.substr(1) + "/")));
    EXPECT_THAT(
        files_below(stage.path() + prefix),
        IsSupersetOf(
            {"bin/alloctrace", "bin/alloctraced", "share/alloctrace/config.toml",
             "share/alloctrace/fleet/alerts.yml", "lib/systemd/system/alloctrace.socket",
             "lib/alloctrace/liballoctrace.so", "share/bash-completion/completions/alloctrace",
             "share/zsh/site-functions/_alloctrace", "share/doc/alloctrace/docs/getting-started.md",
             "share/doc/alloctrace/third-party/d3-scale",
             "share/doc/alloctrace/third-party/llvm-demangle"}));
    EXPECT_THAT(text_of(stage.path() + prefix + "/lib/systemd/system/alloctrace.service"),
                HasSubstr("\nExecStart=" + prefix + "/bin/alloctraced\n"));
    EXPECT_THAT(text_of(stage.path() + prefix + "/share/alloctrace/sampler.conf"),
                HasSubstr("=" + prefix + "/lib/alloctrace/liballoctrace.so\n"));
  }
}

TEST(Install, WritesUnitsThatSystemdAcceptsForAnyPrefix) {
  for (const char* name : {"plain/", "my tools-100%n"}) {
    const ScratchDir folder;
    const fs::path prefix = folder.path(name);
    install(prefix);
    const Words verify{"systemd-analyze", "verify", "--man=no",
                       prefix / "lib/systemd/system/alloctrace.service"};
    succeed(verify);
    EXPECT_THAT(rendered(prefix / "share/man/man8/alloctraced.8"),
                HasSubstr(prefix / "share/alloctrace/config.toml"));

    fs::remove(prefix / "bin/alloctraced");
    EXPECT_THAT(run(verify).err, HasSubstr(prefix / "bin/alloctraced is not executable"));
  }
}

TEST(Install, HasManualPagesWithEveryFlagThatHelpShows) {
  const ScratchDir prefix;
  install(prefix.path());
  const auto expect_flags = [](const Words& command, const std::string& section) {
    int flags = 0;
    for (const std::string& word : words_of(succeed(command + Words{"--help"}))) {
      const size_t dashes = word.find("--");
      if (dashes == std::string::npos || word.ends_with("--help")) continue;
      EXPECT_THAT(section, HasSubstr(word.substr(dashes))) << command.back();
      ++flags;
    }
    return flags;
  };
  EXPECT_GT(expect_flags({kDaemonProgram}, rendered(prefix.path("share/man/man8/alloctraced.8"))),
            10);

  const std::string page = rendered(prefix.path("share/man/man1/alloctrace.1"));
  const std::string help = succeed({kCliProgram, "--help"});
  EXPECT_THAT(page + help + succeed({kCliProgram, "completion", "bash"}),
              Not(HasSubstr("help-man")));
  std::istringstream lines(help.substr(help.find("Subcommands:")));
  int flags = 0;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("  ")) continue;
    const std::string command = words_of(line).at(0);
    const size_t begin = page.find("\n   " + command + "\n");
    ASSERT_NE(begin, std::string::npos) << command;
    const size_t end = page.find("[OPTION...]", page.find("\n\n", begin));
    flags += expect_flags({kCliProgram, command}, page.substr(begin, end - begin));
  }
  EXPECT_GT(flags, 50);
}

TEST(Install, TracesWithNothingButItsLibraries) {
  REQUIRE_ROOT();
  const ScratchDir root;
  install("/opt/tools", {"DESTDIR=" + root.path()});
  const std::string bin = root.path("opt/tools/bin");
  add_with_libraries(root.path(), {kCurl}, {bin + "/alloctrace", bin + "/alloctraced"});
  expect_to_work_alone(root.path(), "/opt/tools");
}

TEST(Deb, DeclaresWhatItNeedsAndTracesWithNothingMore) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  const std::string settings = BUILD_DIR "/CPackConfig.cmake";
  succeed({CPACK_PROGRAM, "--config", settings, "-B", folder.path()});
  const std::string deb = folder.path("alloctrace_" ALLOCTRACE_VERSION "_amd64.deb");
  const std::string root = folder.path("root");
  succeed({"dpkg-deb", "--raw-extract", deb, root});

  EXPECT_EQ(text_of(root + "/DEBIAN/conffiles"), "/etc/alloctrace/config.toml\n");
  EXPECT_THAT(files_below(root),
              IsSupersetOf({"etc/alloctrace/config.toml", "usr/share/doc/alloctrace/copyright",
                            "usr/share/man/man1/alloctrace.1.gz",
                            "usr/share/zsh/vendor-completions/_alloctrace"}));
  succeed({"env", "--chdir", root, "md5sum", "--check", "DEBIAN/md5sums"});

  const std::string depends = succeed({"dpkg-deb", "--field", deb, "Depends"});
  EXPECT_THAT(depends, Not(HasSubstr("-dev")));
  const Words dynamic =
      words_of(succeed({"objdump", "--private-headers", root + "/usr/bin/alloctrace",
                        root + "/usr/bin/alloctraced"}));
  Words search{"dpkg-query", "--search"};
  for (size_t i = 1; i < dynamic.size(); ++i) {
    if (dynamic[i - 1] == "NEEDED") search.push_back("*/x86_64-linux-gnu/" + dynamic[i]);
  }
  ASSERT_GT(search.size(), 10);
  std::istringstream owners(succeed(search));
  for (std::string line; std::getline(owners, line);) {
    EXPECT_THAT(depends, HasSubstr(line.substr(0, line.find(':'))));
  }

  add_with_libraries(root, {kCurl}, {root + "/usr/bin/alloctrace", root + "/usr/bin/alloctraced"});
  expect_to_work_alone(root, "/usr");
}

// The only other file in the root is a static program.
void expect_every_command_to_work(const std::string& root, const std::string& prefix) {
  fs::copy_file(STATIC_PROGRAM, root + "/leaker");
  const auto cli = [&](const Words& words) {
    return succeed(in_root(root, Words{prefix + "/bin/alloctrace"} + words));
  };
  Child target(in_root(root, {"/leaker"}));
  ASSERT_TRUE(target.await("ready"));
  const std::string pid = std::to_string(target.pid());
  Child agent(in_root(root, {prefix + "/bin/alloctraced", "--scope-pid", pid}));
  ASSERT_TRUE(agent.await("is listening on")) << agent.err();

  cli({"capture", "--pid", pid, "--duration", "1s", "-o", "/a.alloctrace"});
  cli({"symbolize", "/a.alloctrace", "-o", "/b.alloctrace"});
  EXPECT_THAT(cli({"report", "/b.alloctrace"}), HasSubstr("keep_session"));
  EXPECT_EQ(
      run(in_root(root, {prefix + "/bin/alloctrace", "check", "/b.alloctrace", "--max-peak", "1"}))
          .status,
      4);
  for (const char* command : {"attach", "detach", "maps"}) cli({command, "--pid", pid});
  cli({"dump", "--pid", pid, "-o", "/c.alloctrace"});
  for (const char* command : {"status", "dumps", "doctor"}) cli({command});
  EXPECT_THAT(cli({"ps"}), HasSubstr("leaker"));
  EXPECT_THAT(cli({"completion", "bash"}), HasSubstr("capture"));

  const Words top = in_root(root, {prefix + "/bin/alloctrace", "top"}, {"TERM=xterm-256color"});
  std::string line;
  for (const std::string& word : top) line += " '" + word + "'";
  Child terminal({"script", "--quiet", "--return", "--command", line, "/dev/null"});
  EXPECT_TRUE(terminal.await("leaker")) << terminal.out();
  terminal.send("q");
  EXPECT_EQ(terminal.finish().status, 0);
  agent.signal(SIGTERM);
  EXPECT_EQ(agent.finish().status, 0) << agent.err();
}

TEST(Archive, RunsInARootThatHoldsNothingElse) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  const std::string name = "alloctrace-" ALLOCTRACE_VERSION "-linux-x86_64";
  EXPECT_EQ(
      succeed({ALLOCTRACE_SOURCE_DIR "/packaging/portable/make-archive", BUILD_DIR, folder.path()}),
      folder.path(name + ".tar.gz\n"));
  const std::string root = folder.path("root");
  fs::create_directories(root + "/my: tools");
  succeed({"tar", "-xf", folder.path(name + ".tar.gz"), "-C", root + "/my: tools"});
  const std::string prefix = "/my: tools/" + name;
  EXPECT_THAT(succeed({"/usr/sbin/chroot", root, prefix + "/bin/alloctrace", "--version"}),
              HasSubstr(ALLOCTRACE_VERSION));
  expect_every_command_to_work(root, prefix);
  expect_to_work_alone(root, prefix);

  // The loader would complain of it, and the command must still get it.
  const Outcome preloaded = run({root + prefix + "/bin/alloctrace", "run", "-o",
                                 folder.path("env.alloctrace"), "--", "printenv", "LD_AUDIT"},
                                "", {"LD_AUDIT=/absent.so"});
  EXPECT_EQ(preloaded.out, "/absent.so\n");
  EXPECT_EQ(run({root + prefix + "/bin/alloctrace", "--version"}, "", {"LD_AUDIT=/absent.so"}).err,
            "");

  const std::string notices = root + prefix + "/share/doc/alloctrace/third-party/";
  EXPECT_THAT(files_below(notices),
              IsSupersetOf({"bundled/libc6", "bundled/libdw1", "common-licenses/LGPL-2.1",
                            "common-licenses/LGPL-3"}));
  for (const char* source : {"  glibc=", "  elfutils=", "  libmicrohttpd=", "  gnutls28="})
    EXPECT_THAT(text_of(notices + "bundled/README"), HasSubstr(source));
}

TEST(Library, NeedsNothingThatGlibc217OrMuslLacks) {
  const std::string library = BUILD_DIR "/lib/liballoctrace.so";
  int versions = 0;
  for (const std::string& word : words_of(succeed({"objdump", "--private-headers", library}))) {
    if (!word.starts_with("GLIBC_2.")) continue;
    EXPECT_LE(std::stoi(word.substr(word.find('.') + 1)), 17) << word;
    ++versions;
  }
  EXPECT_GT(versions, 0);
  EXPECT_EQ(run({"/lib/ld-musl-x86_64.so.1", "--list", library}).err, "");
}

}  // namespace
}  // namespace alloctrace::testing

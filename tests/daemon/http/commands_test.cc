// ps, dump, top and completion, as a user at a terminal meets them.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <regex>
#include <sstream>

#include "base/files.h"
#include "cli/process_table.h"
#include "proto/recording_file.h"
#include "tests/daemon/http/harness.h"
#include "tests/support/requirements.h"

namespace alloctrace::testing {
namespace {

using proto::WatchedProcess;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using Arguments = std::vector<std::string>;

constexpr size_t kMebibyte = size_t{1} << 20;

// A program in a tmux server of its own.
class Terminal {
 public:
  explicit Terminal(const std::string& shell_command) {
    EXPECT_EQ(
        tmux({"-f", "/dev/null", "new-session", "-d", "-x", "100", "-y", "30", "-c", folder_.path(),
              "/bin/sh", "-c", shell_command + "; echo \"status $?\"; exec cat"})
            .status,
        0);
  }
  Terminal(const Terminal&) = delete;
  ~Terminal() { tmux({"kill-server"}); }

  const ScratchDir& folder() const { return folder_; }
  std::string screen() const { return tmux({"capture-pane", "-p"}).out; }
  void press(const Arguments& keys) const { tmux(Arguments{"send-keys"} + keys); }

  // Waits for the screen to match `pattern`, in which . stops at a line's end.
  ::testing::AssertionResult shows(const std::string& pattern) const {
    const std::regex wanted(pattern);
    if (eventually([&] { return std::regex_search(screen(), wanted); }))
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the screen is:\n" << screen();
  }

  Outcome tmux(const Arguments& arguments) const {
    return run(Arguments{"/usr/bin/tmux", "-u", "-S", folder_.path(".tmux")} + arguments, "",
               {"LC_ALL=C.UTF-8"});
  }

 private:
  ScratchDir folder_;
};

std::vector<pid_t> pids_of_rows(const std::string& screen) {
  std::vector<pid_t> pids;
  std::istringstream lines(screen);
  for (std::string line; std::getline(lines, line);) {
    if (pid_t pid = 0; std::istringstream(line) >> pid) pids.push_back(pid);
  }
  return pids;
}

uint64_t resident_by_proc(pid_t pid) {
  uint64_t pages = 0;
  std::istringstream(read_file(fmt::format("/proc/{}/statm", pid), 4096).value()) >> pages >> pages;
  return pages * 4096;
}

TEST(Ps, ListsTheScopeByRssAndKeepsNamesText) {
  REQUIRE_ROOT();
  Daemon daemon;
  Target small;
  Target large;
  large.allocate(40, 0, kMebibyte);
  large.order("name \x1b[2J\xff");
  daemon.await_watched(large.pid());

  proto::ProcessList list;
  parse_json(daemon.cli({"ps", "--format", "json"}).out, list);
  EXPECT_TRUE(
      std::ranges::is_sorted(list.processes(), std::greater(), &WatchedProcess::resident_bytes));
  const auto row = std::ranges::find(list.processes(), large.pid(), &WatchedProcess::pid);
  ASSERT_NE(row, list.processes().end());
  EXPECT_NEAR(row->resident_bytes(), resident_by_proc(large.pid()), 2 * kMebibyte);
  EXPECT_FALSE(row->has_live_heap_bytes());

  const Outcome text = daemon.cli({"ps"});
  EXPECT_THAT(text.out,
              AllOf(ContainsRegex(fmt::format(R"({} +\\x1b\[2J\\xff .*[^0-9]{} +on_demand )",
                                              large.pid(), small.pid())),
                    HasSubstr("pages [1]"), HasSubstr("\n[1] "), Not(HasSubstr("\x1b"))));
}

TEST(Ps, FitsItsWidestFiguresAndNeverShowsAStaleHeapAsCurrent) {
  proto::ProcessList list;
  for (int i = 0; i < 12; ++i) {
    WatchedProcess& process = *list.add_processes();
    process.set_pid(4'194'290 + i);
    process.set_name(std::string(60, 'n'));
    process.set_unit(std::string(200, 'u'));
    process.set_source(i == 0 ? WatchedProcess::SOURCE_PROBES : WatchedProcess::SOURCE_PAGES);
    process.set_reason(std::to_string(i));
    process.set_resident_bytes(1023 * kMebibyte);
    process.set_growth_bytes_per_second(17 * kMebibyte);
    process.set_rising(i == 1);
  }
  list.mutable_processes(0)->set_live_heap_bytes(kMebibyte);
  list.mutable_processes(1)->set_dated_heap_bytes(1023 * kMebibyte);
  list.mutable_processes(1)->set_dated_heap_age_ns(3'000'000'000'000);
  cli::sort_processes(list, cli::ProcessOrder::kHeap);
  const cli::ProcessTable table = cli::lay_out(list, 100, true);
  for (const std::string& row : table.rows) EXPECT_LE(row.size(), 100) << row;
  EXPECT_THAT(table.rows[0], ContainsRegex(R"( 1\.0 MiB +\+1020\.0 MiB  .*probes \[1\])"));
  EXPECT_THAT(table.rows[1], ContainsRegex(R"( 1023\.0 MiB 50m ago +\+1020\.0 MiB\* )"));
}

TEST(Dump, NamesWhoHoldsTheMemoryInEveryRepresentation) {
  REQUIRE_ROOT();
  Daemon daemon;
  Target target;
  Target other;
  target.allocate(64, 0, kMebibyte);
  daemon.await_watched(other.pid());
  const std::string pid = std::to_string(target.pid());
  const std::string file = daemon.folder().path("one.alloctrace");

  const Outcome dumped = daemon.cli({"dump", "--pid", pid, "-o", file});
  EXPECT_EQ(dumped.status, 0) << dumped.err;
  EXPECT_THAT(dumped.out, HasSubstr("keep_block"));
  const auto pids_in = [](const Result<proto::Recording>& recording) {
    std::vector<pid_t> pids;
    for (const auto& process : recording.value().processes())
      pids.push_back(static_cast<pid_t>(process.pid()));
    return pids;
  };
  EXPECT_THAT(pids_in(proto::read_recording(file)), ElementsAre(target.pid()));
  for (const char* output : {"/dev/stdout", "/dev/fd/1"}) {
    const Outcome piped = daemon.cli({"dump", "--pid", pid, "-o", output});
    EXPECT_THAT(pids_in(proto::decode_recording(piped.out, output)), ElementsAre(target.pid()));
  }
  EXPECT_EQ(daemon.cli({"dump", "-o", file}).status, 0);
  EXPECT_THAT(pids_in(proto::read_recording(file)),
              AllOf(Contains(target.pid()), Contains(other.pid())));

  const std::string route = "/v1/dump?pid=" + pid;
  EXPECT_THAT(
      pids_in(from_json<proto::Recording>(daemon.curl(route, {"-H", "Accept: application/json"}))),
      ElementsAre(target.pid()));
  EXPECT_THAT(daemon.curl(route + "&format=folded&view=mapped").body, HasSubstr("main;keep_block"));
  EXPECT_EQ(daemon.curl("/v1/dump?pid=x").status, 400);
  EXPECT_THAT(daemon.cli({"dump", "--pid", "2147483647", "-o", file}).err,
              HasSubstr("no such process"));
  EXPECT_THAT(daemon.cli({"dump", "--pid", "2147483647", "-o", "/no/such/folder/x"}).err,
              HasSubstr("/no/such/folder"));
}

TEST(SavedFiles, UnderSudoAreTheCallersAlone) {
  REQUIRE_ROOT();
  constexpr uid_t kCaller = 61001;
  Target target;
  Daemon daemon(target.pid());
  daemon.await_watched(target.pid());
  const std::string pid = std::to_string(target.pid());
  const auto saves = [&](const std::string& name, Arguments arguments) {
    SCOPED_TRACE(name);
    std::string file = daemon.folder().write(name + ".out", "older, and open to all");
    std::filesystem::permissions(file, std::filesystem::perms(0666));
    arguments.insert(arguments.begin() + 1, {"-o", file});
    const Outcome saved = daemon.cli(arguments, {"env", "SUDO_UID=61001", "SUDO_GID=61003"});
    EXPECT_EQ(saved.status, 0) << saved.err;
    struct stat info {};
    EXPECT_EQ(stat(file.c_str(), &info), 0);
    EXPECT_EQ(std::tuple(info.st_uid, info.st_gid, info.st_mode & 07777),
              std::tuple(kCaller, 61003U, 0600U));
    return file;
  };
  const std::string dump = saves("dump", {"dump", "--pid", pid});
  EXPECT_EQ(daemon.cli({"report", dump}, as_user(kCaller)).status, 0);
  EXPECT_EQ(daemon.cli({"report", dump}, as_user(kCaller + 1)).status, 1);
  saves("run", {"run", "--", "/bin/true"});
  saves("capture", {"capture", "--pid", pid, "--duration", "10ms"});
  saves("symbolize", {"symbolize", dump});
  saves("report", {"report", dump, "--format", "html"});
  target.child().signal(SIGKILL);
  ASSERT_TRUE(eventually([&] { return daemon.curl("/v1/dumps/latest").status == 200; }));
  saves("dumps", {"dumps", "latest"});
}

TEST(TopCommand, SortsShowsStacksSavesAndOutlivesItsDaemon) {
  REQUIRE_ROOT();
  Daemon daemon;
  Target small;
  Target large;
  large.allocate(400, 0, kMebibyte);  // more than any other process of the test
  small.order("name \x1b[2J%s%n\xe6\xbc\xa2");
  daemon.await_watched(large.pid());
  EXPECT_THAT(daemon.cli({"top"}).err, HasSubstr("needs a terminal"));

  const Terminal top(
      fmt::format("{} top --interval 200ms --socket {}", kCliProgram, daemon.socket()));
  ASSERT_TRUE(top.shows(fmt::format(R"(by RSS\n.*LIVE HEAP.*\n *{} +on_demand )", large.pid())));
  EXPECT_TRUE(top.shows("\\\\x1b\\[2J%s%n\xe6\xbc\xa2"));
  top.press({"S"});
  ASSERT_TRUE(top.shows("by PID\n"));
  // Once PIDs wrap round, the lowest may be that of a client which has since ended.
  EXPECT_TRUE(eventually([&] {
    const std::vector<pid_t> pids = pids_of_rows(top.screen());
    return pids.size() >= 3 && std::ranges::is_sorted(pids);
  })) << top.screen();
  top.press({"s", "Down", "Up", "Enter"});
  ASSERT_TRUE(
      top.shows(fmt::format(R"(PID {}\), resident view(.*\n){{1,10}}.*keep_block)", large.pid())));
  top.press({"V", "V"});
  ASSERT_TRUE(top.shows("mapped view[^]*keep_block"));

  top.press({"d"});
  ASSERT_TRUE(top.shows("wrote on_demand.*alloctrace"));
  const std::string screen = top.screen();
  std::string name;
  std::istringstream(screen.substr(screen.find("wrote ") + 6)) >> name;
  EXPECT_EQ(proto::read_recording(top.folder().path(name)).value().processes(0).pid(), large.pid());
  EXPECT_EQ(std::filesystem::status(top.folder().path(name)).permissions(),
            std::filesystem::perms(0600));
  top.press({"?"});
  ASSERT_TRUE(top.shows("Save a dump"));
  top.press({"x", "BSpace"});
  top.tmux({"resize-window", "-x", "3", "-y", "2"});
  ASSERT_TRUE(top.shows("^al>\n"));
  top.tmux({"resize-window", "-x", "90", "-y", "12"});
  ASSERT_TRUE(top.shows("^(.*\n){11}Enter: stacks"));

  daemon.child().signal(SIGKILL);
  daemon.child().finish();
  ASSERT_TRUE(top.shows("NOT UPDATED"));
  daemon.launch();
  ASSERT_TRUE(top.shows("alloctrace top: .*by RSS"));
  ASSERT_TRUE(daemon.child().pause());
  top.press({"Enter"});
  EXPECT_TRUE(top.shows("naming the stacks"));
  top.press({"q"});
  EXPECT_TRUE(top.shows("status 0"));
  daemon.child().signal(SIGCONT);
}

class Completion : public ::testing::TestWithParam<std::string> {};

TEST_P(Completion, OffersCommandsFlagsValuesAndFiles) {
  const bool bash = GetParam() == "bash";
  const Terminal shell(fmt::format("PS1='> ' HOME=$PWD PATH={}:/usr/bin:/bin {}",
                                   ALLOCTRACE_BIN_DIR, bash ? "bash --norc" : "zsh -f"));
  shell.folder().write("my file.alloctrace", "");
  if (!bash) shell.press({"autoload compinit; compinit -u -D", "Enter"});
  shell.press(
      {fmt::format("source <(alloctrace completion {}); echo loaded$?", GetParam()), "Enter"});
  ASSERT_TRUE(shell.shows("loaded0"));
  for (const auto& [typed, completed] : std::vector<std::pair<std::string, std::string>>{
           {"capt", "capture"},
           {"capture --dur", "capture --duration"},
           {"report --view resi", "report --view resident"},
           {"report --format=fol", "report --format=folded"},
           {"ps --socket x --format j", "ps --socket x --format json"},
           {"report --lines my", R"(report --lines my\\ file.alloctrace)"},
           {"run -o x -- sha512s", "run -o x -- sha512sum"},
           {"completion z", "completion zsh"}}) {
    shell.press({"C-u", "alloctrace " + typed, "Tab"});
    ASSERT_TRUE(shell.shows("alloctrace " + completed + R"([ =]*\s*$)")) << typed;
  }
}

INSTANTIATE_TEST_SUITE_P(In, Completion, ::testing::Values("bash", "zsh"),
                         [](const auto& shell) { return shell.param; });

TEST(Help, OfEveryCommandHasExamples) {
  const std::string help = run({kCliProgram, "--help"}).out;
  const std::string commands = help.substr(help.find("Subcommands:"));
  const std::regex entry("\n  ([a-z]+) ");
  int count = 0;
  for (std::sregex_iterator it(commands.begin(), commands.end(), entry), end; it != end;
       ++it, ++count) {
    const std::string name = (*it)[1];
    EXPECT_THAT(run({kCliProgram, name, "--help"}).out,
                ContainsRegex("Examples:\n.*alloctrace " + name));
  }
  EXPECT_GE(count, 10);
}

}  // namespace
}  // namespace alloctrace::testing

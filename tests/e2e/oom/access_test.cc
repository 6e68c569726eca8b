// What an ordinary user gets from the daemon where it depends on the kernel: before Linux 6.5 a
// socket does not give its peer's pidfd, and Yama's setting is the whole machine's.
#include "proto/recording_file.h"
#include "tests/e2e/oom/guest_daemon.h"

namespace alloctrace::testing {
namespace {

const Words kAsAlice{"setpriv", "--reuid=61001", "--regid=61001", "--clear-groups"};
const Words kAsBob{"setpriv", "--reuid=61002", "--regid=61002", "--clear-groups"};

void set_yama(int scope) {
  set_control("/proc/sys/kernel/yama/ptrace_scope", std::to_string(scope));
}

// To open /proc/PID/mem takes the right to attach with ptrace, Yama's consent included.
bool alice_could_ptrace(pid_t pid) {
  return run(joined(kAsAlice, {"sh", "-c", fmt::format("exec 3</proc/{}/mem", pid)})).status == 0;
}

// Where every user can run it, which the build folder may not be.
std::string copied_into(const ScratchDir& folder, const std::filesystem::path& program) {
  std::filesystem::copy_file(program, folder.path(program.filename().string()));
  return folder.path(program.filename().string());
}

TEST_F(InGuest, AUserReachesJustWhatTheKernelAndYamaLetThemPtrace) {
  using ::testing::HasSubstr;
  DumpingDaemon& daemon = daemon_with("");
  const ScratchDir home;
  std::filesystem::permissions(home.path(), std::filesystem::perms::all);
  const std::string victim = copied_into(home, VICTIM_64);
  const std::string cli = copied_into(home, kAlloctrace);
  const std::string file = home.path("out.alloctrace");
  const auto as_alice = [&](const Words& command) {
    return run(joined(kAsAlice, command), "", {"ALLOCTRACE_SOCKET=" + daemon.socket()});
  };
  const auto pids_listed = [&](const std::string& command, const std::string& member) {
    const Outcome outcome = as_alice({cli, command, "--format", "json"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    const Json list = Json::parse(outcome.out);
    std::vector<pid_t> pids;
    for (const Json& entry : list.at(member)) pids.push_back(entry.at("pid"));
    return pids;
  };
  const auto capture = [&](pid_t pid) {
    return as_alice({cli, "capture", "--pid", std::to_string(pid), "--duration=100ms", "-o", file});
  };
  // The child is stopped, so that it stays what it is until the client has ended.
  const auto with_own_child = [&](const std::string& command) {
    return as_alice({"sh", "-c", "while :; do :; done & kill -STOP $!; exec " + command});
  };
  const std::string dump_child = fmt::format("{} dump --pid $! -o {}", cli, file);

  set_yama(0);
  Child own(joined(kAsAlice, {victim, "wait"}));
  Child bobs(joined(kAsBob, {victim, "wait"}));
  ASSERT_TRUE(own.await("waiting") && bobs.await("waiting"));
  const pid_t dead = run_to(128 + SIGABRT, joined(kAsAlice, {victim, "signal=6"}));
  daemon.await_line(dead, "was killed");
  daemon.await_line(run_to(128 + SIGABRT, joined(kAsBob, {victim, "signal=6"})), "was killed");
  ASSERT_TRUE(alice_could_ptrace(own.pid()) && !alice_could_ptrace(bobs.pid()));
  const std::vector<pid_t> seen = pids_listed("ps", "processes");
  EXPECT_EQ(std::ranges::count(seen, own.pid()), 1);
  EXPECT_EQ(std::ranges::count(seen, bobs.pid()) + std::ranges::count(seen, getpid()), 0);
  EXPECT_EQ(pids_listed("dumps", "dumps"), std::vector{dead});
  const Outcome captured = capture(own.pid());
  ASSERT_EQ(captured.status, 0) << captured.err;
  EXPECT_EQ(proto::read_recording(file).value().processes(0).pid(), own.pid());
  EXPECT_THAT(capture(bobs.pid()).err, HasSubstr("you have no process"));

  set_yama(1);
  EXPECT_FALSE(alice_could_ptrace(own.pid()));
  EXPECT_THAT(capture(own.pid()).err, HasSubstr("ptrace_scope is 1"));
  EXPECT_EQ(pids_listed("dumps", "dumps"), std::vector<pid_t>());
  EXPECT_EQ(with_own_child("3</proc/$!/mem").status, 0);
  const Outcome dumped = with_own_child(dump_child);
  EXPECT_EQ(dumped.status, 0) << dumped.err;

  set_yama(2);
  EXPECT_NE(with_own_child("3</proc/$!/mem").status, 0);
  EXPECT_THAT(with_own_child(dump_child).err, HasSubstr("ptrace_scope is 2"));
  set_yama(0);
}

}  // namespace
}  // namespace alloctrace::testing

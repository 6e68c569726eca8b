// Real OOM kills. These change cgroups and sysctls and use up all memory, so they run only in a
// guest: scripts/test-guest --memory 512M -- oom_tests
#include <fcntl.h>
#include <sys/mman.h>

#include <fstream>
#include <list>

#include "base/clock.h"
#include "base/files.h"
#include "tests/postmortem/dumping_daemon.h"

namespace alloctrace::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr int kKilled = 128 + SIGKILL;
const std::string kByCgroup = "was killed by the OOM killer";
const std::string kByHost = "was killed by the kernel's OOM killer";

class OutOfMemory : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(std::getenv("ALLOCTRACE_GUEST"), nullptr) << "run this with scripts/test-guest";
  }
  static void TearDownTestSuite() { shared_daemon.reset(); }

  // One daemon lives through it all, which also saves its slow start under emulation.
  static DumpingDaemon& daemon_with(const std::string& settings) {
    if (!shared_daemon) shared_daemon = std::make_unique<DumpingDaemon>();
    shared_daemon->reload(settings);
    return *shared_daemon;
  }

  static inline std::unique_ptr<DumpingDaemon> shared_daemon;
};

void set_control(const std::string& path, const std::string& value) {
  EXPECT_TRUE(std::ofstream(path) << value << std::flush) << path;
}

class Cgroup {
 public:
  explicit Cgroup(const std::string& name, uint64_t limit_bytes = 0)
      : path_("/sys/fs/cgroup/" + name) {
    std::filesystem::create_directory(path_);
    if (limit_bytes != 0) set("memory.max", std::to_string(limit_bytes));
  }
  Cgroup(const Cgroup&) = delete;
  ~Cgroup() { rmdir(path_.c_str()); }

  void set(const std::string& file, const std::string& value) const {
    set_control(path_ + "/" + file, value);
  }
  Words running(const Words& command) const {
    return joined({"sh", "-c", R"(echo $$ >"$0/cgroup.procs" && exec "$@")", path_}, command);
  }

 private:
  std::string path_;
};

// Takes memory that no process holds, so that a leaker has less to fill.
UniqueFd leave_only(uint64_t bytes) {
  const std::string figures = read_file("/proc/meminfo", kMiB).value();
  const uint64_t available = std::stoull(figures.substr(figures.find("MemAvailable:") + 13)) << 10;
  UniqueFd ballast(memfd_create("ballast", MFD_CLOEXEC));
  if (available > bytes) {
    EXPECT_EQ(fallocate(ballast.get(), 0, 0, static_cast<off_t>(available - bytes)), 0);
  }
  return ballast;
}

struct Leaker {
  Words command;
  std::string function;  // in the leaking stack, and in no other large one
};

const Leaker kCxx{{LEAKERS "/leaker_cxx"}, "remember_session()"};
const Leaker kGo{{LEAKERS "/leaker_go"}, "main.rememberSession"};
const Leaker kPython{{"/usr/bin/python3", "-IS", "-c",
                      "cache = b'c' * (2 << 20)\n"
                      "sessions = []\n"
                      "sessions.extend(iter(lambda: 's' * 20000, None))"},
                     "_PyFunction_Vectorcall"};

Json check_leak(const Reported& dump, const Leaker& leaker) {
  Json report = dump.json();
  EXPECT_THAT(functions_of(report.at("stacks").at(0)), Contains(StartsWith(leaker.function)))
      << dump.text();
  return report["postmortem"];
}

// The cgroup is gone as soon as its process is. Gives how long that took.
uint64_t check_cgroup_kill(DumpingDaemon& daemon, const Leaker& leaker, uint64_t limit) {
  const uint64_t began_ns = monotonic_ns();
  const pid_t pid = run_to(kKilled, Cgroup("job", limit).running(leaker.command));
  const uint64_t lived_ns = monotonic_ns() - began_ns;
  const Json postmortem = check_leak(daemon.await_dump(pid, kByCgroup), leaker);
  EXPECT_EQ(postmortem["cause"], "cgroup_oom_kill");
  EXPECT_EQ(postmortem["cgroup"]["path"], "/job");
  EXPECT_EQ(postmortem["cgroup"]["limit_bytes"], limit);
  EXPECT_NEAR(postmortem["cgroup"]["usage_bytes"], limit, kMiB);
  return lived_ns;
}

TEST_F(OutOfMemory, AProcessThatLivesUnderASecond) {
  DumpingDaemon& daemon = daemon_with("rate_interval = 0\nnear_cgroup_limit = \"off\"");
  int quick = 0;
  for (int round = 0; round < 20 && !HasFailure(); ++round) {
    quick += check_cgroup_kill(daemon, kCxx, 16 * kMiB) < 1'000'000'000 ? 1 : 0;
  }
  fmt::print("{} of 20 lived under a second\n", quick);
  EXPECT_TRUE(daemon.child().running());
}

TEST_F(OutOfMemory, CgroupKills) {
  DumpingDaemon& daemon = daemon_with("rate_interval = 0\nnear_cgroup_limit = \"off\"");
  run_to(0, {"/usr/bin/python3", "-IS", "-c", ""});  // so that its files are not the cgroup's
  for (int round = 0; round < (at_full_size() ? 20 : 1) && !HasFailure(); ++round) {
    for (const Leaker& leaker : {kCxx, kPython, kGo}) check_cgroup_kill(daemon, leaker, 40 * kMiB);
  }
  EXPECT_TRUE(daemon.child().running());
}

TEST_F(OutOfMemory, GlobalKills) {
  DumpingDaemon& daemon = daemon_with("rate_interval = 0");
  const Cgroup roomy("roomy", 4096 * kMiB);  // a limit that is not the cause
  for (int round = 0; round < (at_full_size() ? 20 : 1) && !HasFailure(); ++round) {
    for (const Leaker& leaker : {kCxx, kPython, kGo}) {
      const UniqueFd ballast = leave_only(128 * kMiB);
      const pid_t pid = run_to(kKilled, roomy.running(leaker.command));
      EXPECT_EQ(check_leak(daemon.await_dump(pid, kByHost), leaker)["cause"], "oom_kill");
    }
  }
  EXPECT_TRUE(daemon.child().running());
}

TEST_F(OutOfMemory, AWholeCgroupIsKilledForItsParentsLimit) {
  DumpingDaemon& daemon = daemon_with("burst = 1\nnear_cgroup_limit = \"off\"");
  const Cgroup pod("pod", 48 * kMiB);
  pod.set("cgroup.subtree_control", "+memory");
  pod.set("memory.oom.group", "1");
  const Cgroup app("pod/app");
  std::list<Child> bystanders;
  for (int i = 0; i < 6; ++i) {
    ASSERT_TRUE(bystanders.emplace_back(app.running({VICTIM_64, "hoard=2", "wait"})).await("wait"));
  }
  const pid_t pid = run_to(kKilled, app.running(kCxx.command));
  for (Child& bystander : bystanders) EXPECT_EQ(bystander.finish().status, kKilled);
  const Json postmortem = check_leak(daemon.await_dump(pid, kByCgroup), kCxx);
  EXPECT_EQ(postmortem["cgroup"]["path"], "/pod/app");
  EXPECT_EQ(postmortem["cgroup"]["limiting_path"], "/pod");
  EXPECT_EQ(postmortem["neighbours"].size(), bystanders.size());

  // A plain SIGKILL in a cgroup that has been out of memory is no OOM kill.
  daemon.await_line(run_to(kKilled, app.running({VICTIM_64, "signal=9"})), "was killed by SIGKILL");

  // Of the rest, the first and the latest have dumps, which account for all.
  size_t dumps = 0;
  size_t deaths = 0;
  for (int tries = 0; tries < 60 && deaths != bystanders.size(); ++tries, sleep(1)) {
    dumps = deaths = 0;
    for (const Json& dump : daemon.dumps()) {
      if (std::ranges::count(bystanders, dump["pid"].get<pid_t>(), &Child::pid) == 0) continue;
      EXPECT_EQ(dump["cause"], "CAUSE_CGROUP_OOM_KILL");
      ++dumps;
      deaths += 1 + std::stoul(dump["skipped"].get<std::string>());
    }
  }
  EXPECT_EQ(deaths, bystanders.size());
  EXPECT_EQ(dumps, 2);
}

TEST_F(OutOfMemory, NearALimitUnderPressureAndPastStrictOvercommit) {
  DumpingDaemon& daemon =
      daemon_with("check_interval = \"200ms\"\npressure = \"20%\"\npressure_for = \"1s\"");
  {
    const Cgroup tight("tight", 20 * kMiB);
    const Child hoarder(tight.running({VICTIM_64, "hoard=19", "wait"}));
    daemon.await_line(hoarder.pid(), "is the largest in cgroup /tight");
  }
  {
    const Cgroup throttled("throttled");
    throttled.set("memory.high", "8M");
    const Child hoarder(throttled.running({VICTIM_64, "hoard=40", "wait"}));
    EXPECT_TRUE(daemon.await_log("on a host under memory pressure"));
  }
  set_control("/proc/sys/vm/overcommit_ratio", "200");  // room for the daemon's threads
  set_control("/proc/sys/vm/overcommit_memory", "2");
  const pid_t pid = run_to(1, {VICTIM_64, "mmap=100000", "exit=1"});
  const Reported dump = daemon.await_dump(pid, "exited with status 1");
  set_control("/proc/sys/vm/overcommit_memory", "0");
  EXPECT_THAT(dump.text(), HasSubstr("Strict overcommit (mode 2)"));
}

TEST_F(OutOfMemory, RunRecordsAnOomKill) {
  const Cgroup job("job", 16 * kMiB);
  const Outcome outcome = run(joined({kAlloctrace, "run", "--"}, job.running(kCxx.command)));
  EXPECT_EQ(outcome.status, kKilled);
  EXPECT_THAT(outcome.err, HasSubstr(kByCgroup + ": cgroup /job reached its limit of 16.0 MiB"));
}

}  // namespace
}  // namespace alloctrace::testing

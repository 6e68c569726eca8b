// Real OOM kills. These change cgroups and sysctls and use up all memory, so they run only in a
// guest: scripts/test-guest --memory 512M -- oom_tests
#include <fcntl.h>
#include <sys/mman.h>

#include <functional>
#include <list>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/files.h"
#include "proto/recording_file.h"
#include "report/report.h"
#include "tests/e2e/oom/guest_daemon.h"

namespace alloctrace::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr int kKilled = 128 + SIGKILL;
const std::string kByCgroup = "was killed by the OOM killer";
const std::string kByHost = "was killed by the kernel's OOM killer";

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
    const char* script =
        R"(echo 0 >/proc/self/oom_score_adj && echo $$ >"$0/cgroup.procs" && exec "$@")";
    return joined({"sh", "-c", script, path_}, command);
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
  std::string language;
  Words command;
  std::string function;  // in the leaking stack, and in no other large one
};

const Leaker kCxx{"C++", {LEAKERS "/leaker_cxx"}, "remember_session()"};
const Leaker kQuick{"C", {VICTIM_64, "hoard=1000"}, "hoard"};
const Leaker kGo{"Go", {LEAKERS "/leaker_go"}, "main.rememberSession"};
const Leaker kPython{"Python",
                     {"/usr/bin/python3", "-IS", "-c",
                      "cache = b'c' * (2 << 20)\n"
                      "sessions = []\n"
                      "sessions.extend(iter(lambda: 's' * 20000, None))"},
                     "<lambda>"};

// A leaker whose own code can be evicted thrashes for minutes under emulation before it is killed.
// The libraries are this program's too.
void lock_leakers_code() {
  static bool locked = false;
  if (std::exchange(locked, true)) return;
  EXPECT_EQ(mlockall(MCL_CURRENT), 0);
  for (const Leaker& leaker : {kCxx, kPython, kGo}) {
    const std::string& program = leaker.command[0];
    const UniqueFd file(open(program.c_str(), O_RDONLY | O_CLOEXEC));
    EXPECT_NE(mmap(nullptr, std::filesystem::file_size(program), PROT_READ, MAP_SHARED | MAP_LOCKED,
                   file.get(), 0),
              MAP_FAILED);
  }
}

// Starting `alloctrace report` would take longer than the kill.
Json check_leak(const Reported& dump, const Leaker& leaker) {
  const proto::Recording recording = proto::read_recording(dump.path).value();
  Json report = Json::parse(report::render(recording, {.format = report::Format::kJson}).value());
  EXPECT_THAT(functions_of(report.at("stacks").at(0)), Contains(StartsWith(leaker.function)))
      << dump.text();
  return report["postmortem"];
}

// The cgroup is gone as soon as its process is. Gives the time from its fork to its end.
uint64_t check_cgroup_kill(DumpingDaemon& daemon, const Leaker& leaker, uint64_t limit) {
  std::optional<Cgroup> job(std::in_place, "job", limit);
  const uint64_t began_ns = monotonic_ns();
  const pid_t pid = run_to(kKilled, job->running(leaker.command));
  const uint64_t lived_ns = monotonic_ns() - began_ns;
  job.reset();
  const Json postmortem = check_leak(daemon.await_dump(pid, kByCgroup), leaker);
  EXPECT_EQ(postmortem["cause"], "cgroup_oom_kill");
  EXPECT_EQ(postmortem["cgroup"]["path"], "/job");
  EXPECT_EQ(postmortem["cgroup"]["limit_bytes"], limit);
  EXPECT_NEAR(postmortem["cgroup"]["usage_bytes"], limit, kMiB);
  return lived_ns;
}

uint64_t check_global_kill(DumpingDaemon& daemon, const Leaker& leaker) {
  const Cgroup roomy("roomy", 4096 * kMiB);  // a limit that is not the cause
  const uint64_t began_ns = monotonic_ns();
  const pid_t pid = run_to(kKilled, roomy.running(leaker.command));
  const uint64_t lived_ns = monotonic_ns() - began_ns;
  EXPECT_EQ(check_leak(daemon.await_dump(pid, kByHost), leaker)["cause"], "oom_kill");
  return lived_ns;
}

// Every kill must put the leak first. Those that took longer than `within_ns`, as they may under
// emulation on a busy host, are made again.
void repeat(const std::string& name, const std::function<uint64_t()>& kill,
            uint64_t within_ns = UINT64_MAX) {
  const int wanted = at_full_size() ? 20 : 1;
  int runs = 0;
  int in_time = 0;
  uint64_t quickest_ns = UINT64_MAX;
  for (; in_time < wanted && runs < 100; ++runs) {
    const uint64_t lived_ns = kill();
    ASSERT_FALSE(::testing::Test::HasFailure()) << name << ", run " << runs + 1;
    in_time += lived_ns < within_ns ? 1 : 0;
    quickest_ns = std::min(quickest_ns, lived_ns);
  }
  EXPECT_EQ(in_time, wanted) << name;
  fmt::print(
      "{}: the leak came first in all {} runs, {} of them in time; the quickest took {} ms\n", name,
      runs, in_time, quickest_ns / 1'000'000);
  std::fflush(stdout);
}

const std::string kEveryKill = "rate_interval = 0\nnear_cgroup_limit = \"off\"";

TEST_F(InGuest, AProcessThatLivesUnderASecond) {
  DumpingDaemon& daemon = daemon_with(kEveryKill);
  repeat(
      "cgroup, under a second", [&] { return check_cgroup_kill(daemon, kQuick, 5 * kMiB); },
      1'000'000'000);
}

TEST_F(InGuest, CgroupKills) {
  DumpingDaemon& daemon = daemon_with(kEveryKill);
  lock_leakers_code();
  run_to(0, {"/usr/bin/python3", "-IS", "-c", ""});  // so that its files are not the cgroup's
  for (const Leaker& leaker : {kCxx, kPython, kGo}) {
    repeat("cgroup, " + leaker.language,
           [&] { return check_cgroup_kill(daemon, leaker, 16 * kMiB); });
  }
}

TEST_F(InGuest, GlobalKills) {
  DumpingDaemon& daemon = daemon_with(kEveryKill);
  lock_leakers_code();
  // The kernel sometimes kills again before the first victim's pages are free. On a real host
  // there are others to take that blow.
  const Cgroup rest("rest");
  std::list<Child> bystanders;
  const auto kill_among_others = [&](const Leaker& leaker) {
    std::erase_if(bystanders, [](Child& bystander) { return !bystander.running(); });
    while (bystanders.size() < 8) {
      EXPECT_TRUE(
          bystanders.emplace_back(rest.running({VICTIM_64, "hoard=2", "wait"})).await("wait"));
    }
    return check_global_kill(daemon, leaker);
  };
  check_cgroup_kill(daemon, kQuick, 5 * kMiB);  // so that the daemon's workers have their memory
  const UniqueFd ballast = leave_only(48 * kMiB);
  for (const Leaker& leaker : {kGo, kCxx, kPython}) {
    repeat("global, " + leaker.language, [&] { return kill_among_others(leaker); });
  }
}

TEST_F(InGuest, AWholeCgroupIsKilledForItsParentsLimit) {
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
  EXPECT_TRUE(eventually([&] {
    dumps = deaths = 0;
    for (const Json& dump : daemon.dumps()) {
      if (std::ranges::count(bystanders, dump["pid"].get<pid_t>(), &Child::pid) == 0) continue;
      EXPECT_EQ(dump["cause"], "CAUSE_CGROUP_OOM_KILL");
      ++dumps;
      deaths += 1 + std::stoul(dump["skipped"].get<std::string>());
    }
    return deaths == bystanders.size();
  })) << deaths
      << " deaths are accounted for";
  EXPECT_EQ(dumps, 2);
}

TEST_F(InGuest, NearALimitUnderPressureAndPastStrictOvercommit) {
  DumpingDaemon& daemon =
      daemon_with("check_interval = \"200ms\"\npressure = \"20%\"\npressure_for = \"1s\"");
  {
    const Cgroup tight("tight", 20 * kMiB);
    const Child hoarder(tight.running({VICTIM_64, "hoard=19", "wait"}));
    const Json near =
        daemon.await_dump(hoarder.pid(), "is the largest in cgroup /tight").postmortem();
    EXPECT_EQ(near["cause"], "near_cgroup_limit");
    EXPECT_EQ(near["cgroup"]["limit_bytes"], 20 * kMiB);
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
  const Json postmortem = dump.postmortem();
  EXPECT_EQ(postmortem["host"]["overcommit_mode"], 2);
  EXPECT_EQ(postmortem["refusals"].back()["verdict"], "overcommit");
}

TEST_F(InGuest, MetricsFollowUnitsContainersLimitsAndKills) {
  DumpingDaemon& daemon = daemon_with(kEveryKill);
  const Cgroup database("postgresql@15-main.service", 40 * kMiB);
  const Cgroup container("docker-" + std::string(64, 'c') + ".scope");
  const Cgroup by_address("sshd@3-10.0.0.1:22-10.0.0.2:50000.service");
  const Cgroup by_pid("sshd@4-1234-0.service");
  std::list<Child> processes;
  for (const Cgroup* group : {&database, &container, &by_address, &by_pid}) {
    const char* order = group == &database ? "hoard=20" : "hoard=1";
    ASSERT_TRUE(processes.emplace_back(group->running({VICTIM_64, order, "wait"})).await("wait"));
  }
  std::string text;
  const auto comes_to_be = [&](const std::string& series, double least, double most) {
    const std::string start = "\nalloctrace_service_" + series;
    EXPECT_TRUE(eventually([&] {
      text = output_of(
          {"curl", "--silent", "--unix-socket", daemon.socket(), "http://localhost/metrics"});
      const size_t at = text.find(start);
      const double value =
          at == std::string::npos ? -1 : std::stod(text.substr(text.find("} ", at) + 2));
      return value >= least && value <= most;
    })) << series
        << " is not between " << least << " and " << most << " in\n"
        << text;
  };
  comes_to_be(R"(limit_usage_ratio{service="postgresql@15-main.service",limit="cgroup"})", 0.48,
              0.55);
  comes_to_be(R"(processes{service="cccccccccccc",)", 1, 1);
  comes_to_be(R"(anonymous_bytes{service="sshd@.service"})", 1.5 * kMiB, 3 * kMiB);

  // It is counted to its parent's service until its own cgroup has been read.
  const Cgroup web("web.service", 8 * kMiB);
  Child leaker(web.running({VICTIM_64, "wait", "hoard=100"}));
  ASSERT_TRUE(leaker.await("waiting"));  // or the service might be known from the shell alone
  comes_to_be(R"(oom_kills_total{service="web.service"})", 0, 0);
  leaker.send("\n");
  EXPECT_EQ(leaker.finish().status, kKilled);
  comes_to_be(R"(oom_kills_total{service="web.service"})", 1, 1);
}

TEST_F(InGuest, RunRecordsAnOomKill) {
  const Cgroup job("job", 16 * kMiB);
  const ScratchDir folder;
  const Reported file{folder.path("job.alloctrace")};
  const Outcome outcome =
      run(joined({kAlloctrace, "run", "-o", file.path, "--"}, job.running(kCxx.command)));
  EXPECT_EQ(outcome.status, kKilled);
  EXPECT_THAT(outcome.err, HasSubstr(kByCgroup + ": cgroup /job reached its limit of 16.0 MiB"));
  const Json postmortem = file.postmortem();
  EXPECT_EQ(postmortem["cause"], "cgroup_oom_kill");
  EXPECT_EQ(postmortem["cgroup"]["limit_bytes"], 16 * kMiB);
}

}  // namespace
}  // namespace alloctrace::testing

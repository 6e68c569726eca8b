// Real deaths under the real daemon. OOM kills are in tests/e2e/oom.
#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include <fstream>
#include <random>

#include "base/files.h"
#include "base/units.h"
#include "proto/recording_file.h"
#include "tests/daemon/dumps/dumping_daemon.h"
#include "tests/support/requirements.h"
#include "tests/support/setgid_copy.h"

namespace alloctrace::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::StartsWith;

const std::string kRefused = "exited with status 1 after it was refused memory";

pid_t die_by(int signal, const Words& orders = {"hoard=8"}) {
  return run_to(128 + signal,
                joined(joined({VICTIM_64}, orders), {fmt::format("signal={}", signal)}));
}

std::vector<pid_t> pids_in(const Json& dumps) {
  std::vector<pid_t> pids;
  for (const Json& dump : dumps) pids.push_back(dump.at("pid"));
  return pids;
}

TEST(Deaths, EachFatalSignalGetsADumpAndNoOtherEndDoes) {
  REQUIRE_ROOT();
  DumpingDaemon daemon;
  run_to(0, {VICTIM_64, "hoard=8"});
  run_to(3, {VICTIM_64, "hoard=8", "exit=3"});
  run_to(0, {VICTIM_64, "limit_as=100", "mmap=200"});
  run_to(1, {VICTIM_64, "mmap=0", "exit=1"});  // refused, but with EINVAL
  die_by(SIGTERM);

  std::vector<pid_t> dumped;
  for (const int signal : {SIGKILL, SIGABRT, SIGSEGV, SIGBUS}) {
    const pid_t pid = dumped.emplace_back(die_by(signal, {"limit_data=512", "hoard=16"}));
    const std::string what = fmt::format("was killed by SIG{}.", sigabbrev_np(signal));
    EXPECT_THAT(daemon.await_line(pid, what), HasSubstr("resident from hoard < main. Dump"));
    const Reported dump = daemon.await_dump(pid, what);
    EXPECT_THAT(dump.text(), StartsWith(fmt::format("victim64 (PID {}) {}\n", pid, what)));
    const Json report = dump.json();
    EXPECT_EQ(functions_of(report["stacks"][0])[0], "hoard");
    EXPECT_EQ(report["postmortem"]["cause"], "signal");
    EXPECT_EQ(report["postmortem"]["rlimits"]["data_bytes"], 512 * kMiB);
    EXPECT_EQ(fs::status(dump.path).permissions(), fs::perms(0600));
    EXPECT_EQ(fs::status(fs::path(dump.path).parent_path()).permissions(), fs::perms(0700));
  }
  daemon.stop();
  EXPECT_EQ(pids_in(daemon.dumps()), dumped);
  EXPECT_THAT(
      output_of({kAlloctrace, "dumps", "latest", "--state-dir", daemon.state_dir() + "/dumps/"}),
      HasSubstr("SIGBUS"));
}

TEST(Deaths, ADumpNamesItsKillerAndNeighboursInScopeAndHoldsNoSecrets) {
  REQUIRE_ROOT();
  DumpingDaemon daemon("command_lines = false");
  Child neighbour({VICTIM_64, "hoard=64", "wait"});
  Child victim({VICTIM_64, "hoard=8", "wait", "secret-argument"}, {"KEY=secret-variable"});
  ASSERT_TRUE(neighbour.await("waiting") && victim.await("waiting"));
  victim.signal(SIGKILL);
  const Reported dump = daemon.await_dump(victim.pid(), "was killed by SIGKILL");

  const Json postmortem = dump.postmortem();
  EXPECT_THAT(postmortem["summary"].get<std::string>(),
              EndsWith(fmt::format("(PID {}).", getpid())));
  std::map<pid_t, double> others;
  for (const Json& other : postmortem["neighbours"]) others[other["pid"]] = other["resident_bytes"];
  EXPECT_NEAR(others[neighbour.pid()], 64.0 * kMiB, 8.0 * kMiB);
  EXPECT_FALSE(others.contains(getppid()) || others.contains(1)) << postmortem["neighbours"];
  EXPECT_THAT(postmortem["neighbours"].dump(), Not(HasSubstr("alloctrace")));
  EXPECT_THAT(*read_file("/proc/self/cgroup", kMiB),
              HasSubstr(postmortem["cgroup"]["path"].get<std::string>()));

  const proto::Recording recording = *proto::read_recording(dump.path);
  EXPECT_THAT(recording.DebugString(), Not(HasSubstr("secret-")));
  EXPECT_THAT(recording.DebugString(), ContainsRegex("victim64\"\n *build_id: \"[0-9a-f]{40}"));
}

// Locked pages come without faults, and the dead have no page tables to find them in.
TEST(Deaths, LockedMemoryIsChargedToItsMapper) {
  REQUIRE_ROOT();
  DumpingDaemon daemon;
  const pid_t pid = die_by(SIGKILL, {"lock", "hoard=6"});
  const Json top = daemon.await_dump(pid, "was killed").json()["stacks"][0];
  EXPECT_THAT(functions_of(top), Contains("hoard"));
  EXPECT_NEAR(top["bytes"].get<double>(), 6 * kMiB, kMiB);
}

// The shell has lost its perf events at its exec, and starts its child before it has new ones.
TEST(Deaths, TheChildOfASetgidProgramHasNames) {
  REQUIRE_ROOT();
  DumpingDaemon daemon;
  const std::string shell = setgid_copy("/bin/sh", daemon.folder());
  Child parent({shell, "-c", "\"$0\" wait hoard=8 signal=6; true", VICTIM_64});
  ASSERT_TRUE(parent.await("waiting"));
  daemon.catch_up();
  parent.send("\n");
  ASSERT_TRUE(daemon.await_log("was killed by SIGABRT"));
  EXPECT_THAT(daemon.child().err(), HasSubstr("resident from hoard < main"));
}

TEST(Deaths, TriggersFollowTheConfigAsItIsReloaded) {
  REQUIRE_ROOT();
  DumpingDaemon daemon("on_sigsegv = false\nexit_after_refusal = \"off\"");
  die_by(SIGSEGV);
  run_to(1, {VICTIM_64, "limit_as=100", "mmap=200", "exit=1"});
  const pid_t first = die_by(SIGABRT);
  daemon.await_line(first, "was killed");
  daemon.reload("on_sigabrt = false");
  die_by(SIGABRT);
  const pid_t second = die_by(SIGSEGV);
  daemon.await_line(second, "was killed");
  EXPECT_THAT(pids_in(daemon.dumps()), ElementsAre(first, second));
}

void check_back_off(const std::string& program, const std::string& verdict) {
  DumpingDaemon daemon;
  const std::string copy = daemon.folder().path("runtime");
  fs::copy_file(program, copy);
  Child runtime({copy, "wait", "collect"});
  ASSERT_TRUE(runtime.await("waiting"));
  fs::remove(copy);
  daemon.catch_up();  // a deleted file can be opened only while its process lives
  runtime.send("\n");
  const Outcome outcome = runtime.finish();
  ASSERT_EQ(outcome.status, 1) << outcome.out;
  uint64_t granted = 0;
  uint64_t refusals = 0;
  uint64_t gap = 0;
  std::string word;
  std::istringstream(outcome.out.substr(outcome.out.find("granted"))) >> word >> granted >> word >>
      refusals >> word >> gap;
  ASSERT_EQ(refusals, 30);

  const Reported dump = daemon.await_dump(runtime.pid(), kRefused);
  const Json report = dump.json();
  const Json& bursts = report["postmortem"]["refusals"];
  ASSERT_EQ(bursts.size(), 2) << dump.text();
  EXPECT_EQ(bursts[0]["requested_bytes"].size(), refusals);
  const Json& sizes = bursts[0]["requested_bytes"];  // victim.c's kGranted and kStep, in pages
  EXPECT_EQ(sizes.front(), (698'242 + 5 * 21'972) * uint64_t{4096});
  EXPECT_EQ(sizes.back(), (698'242 + 21'972) * uint64_t{4096});
  EXPECT_EQ(bursts[0]["verdict"], verdict);
  EXPECT_EQ(bursts[0]["fatal"], false);
  EXPECT_EQ(bursts[0]["grant"]["bytes"], granted);
  EXPECT_EQ(bursts[0]["grant"]["from"], functions_of(bursts[0]["grant"])[0]);
  EXPECT_THAT(functions_of(bursts[0]["grant"]), IsSupersetOf({"reserve_heap", "main", "_start"}));
  EXPECT_EQ(bursts[1]["verdict"], verdict);
  EXPECT_EQ(bursts[1]["fatal"], true);
  EXPECT_EQ(bursts[1]["errno"], ENOMEM);
  EXPECT_THAT(functions_of(bursts[1]), IsSupersetOf({"make_side_table", "main", "_start"}));
  EXPECT_EQ(functions_of(report["stacks"][0]), functions_of(bursts[0]["grant"]));
  EXPECT_EQ(functions_of(bursts[1])[0], "map");
  if (verdict == "no_gap") {
    EXPECT_THAT(bursts[1]["explanation"].get<std::string>(),
                HasSubstr("the largest was " + format_bytes(gap)));
  }
  const std::string text = dump.text();
  EXPECT_THAT(text,
              HasSubstr("mmap backed off from 3.08 GiB to 2.75 GiB, 85.8 MiB at a time: 30 "));
  EXPECT_THAT(text, ContainsRegex("\n  \\[[^\n]*A{60}"));
}

TEST(Deaths, ABackOffThatFillsA32BitAddressSpace) {
  REQUIRE_ROOT();
  check_back_off(VICTIM_32, "no_gap");
}

TEST(Deaths, ABackOffUnderRlimitAs) {
  REQUIRE_ROOT();
  check_back_off(VICTIM_64, "rlimit_as");
}

TEST(Deaths, EachLimitGetsItsVerdict) {
  REQUIRE_ROOT();
  DumpingDaemon daemon("burst = 10");
  const std::vector<std::pair<Words, std::string>> cases{
      {{"limit_as=100", "malloc=200"}, "rlimit_as"},
      {{"limit_data=64", "hoard=16", "mmap=50"}, "rlimit_data"},
      {{"mappings"}, "max_map_count"},
      {{"mmap=1073741824"}, "no_gap"},
  };
  for (const auto& [orders, verdict] : cases) {
    const pid_t pid = run_to(1, joined(joined({VICTIM_64}, orders), {"exit=1"}));
    const Json last = daemon.await_dump(pid, kRefused).postmortem().at("refusals").back();
    EXPECT_EQ(last["verdict"], verdict) << last;
  }
}

TEST(Deaths, ARefusedMprotectIsFatalAndItsReservationIsNotBlamed) {
  REQUIRE_ROOT();
  DumpingDaemon daemon;
  for (const char* victim : {VICTIM_64, VICTIM_32}) {
    const pid_t pid =
        run_to(1, {victim, "limit_data=64", "commit=8", "hoard=16", "commit=500", "exit=1"});
    EXPECT_THAT(daemon.await_line(pid, kRefused), HasSubstr("resident from hoard"));
    const Json refusals = daemon.await_dump(pid, kRefused).postmortem().at("refusals");
    ASSERT_EQ(refusals.size(), 1);
    EXPECT_EQ(refusals[0]["call"], "mprotect");
    EXPECT_EQ(refusals[0]["requested_bytes"][0], 500 * kMiB);
    EXPECT_EQ(refusals[0]["verdict"], "rlimit_data");
    EXPECT_EQ(refusals[0]["fatal"], true);
    EXPECT_EQ(functions_of(refusals[0])[0], "commit");
  }
}

TEST(Deaths, ARefusalThatTheProgramGotOverIsNotFatal) {
  REQUIRE_ROOT();
  DumpingDaemon daemon;
  const pid_t pid = run_to(1, {VICTIM_64, "limit_as=100", "mmap=200", "hoard=16", "exit=1"});
  const Reported dump = daemon.await_dump(pid, kRefused);
  const Json failure = dump.postmortem()["refusals"][0];
  EXPECT_EQ(failure["fatal"], false);
  const Json top = dump.json("mapped")["stacks"][0];
  EXPECT_THAT(functions_of(top), Contains("hoard"));
  EXPECT_EQ(top["bytes"], 16 * kMiB);
  // If a span of the timeline ends just after the failure, the rise in RSS counts, code included.
  EXPECT_THAT(failure["aftermath"].get<std::string>(),
              ContainsRegex("The process went on, took 16\\.[0-9] MiB more"));
}

TEST(Deaths, AProgramThatFreesItsMemoryOnTheWayOutIsShownAsItWasRefused) {
  REQUIRE_ROOT();
  DumpingDaemon daemon;
  const Words command{VICTIM_64, "limit_as=100", "hoard=64", "mmap=50", "unwind", "exit=1"};
  const Json report = daemon.await_dump(run_to(1, command), kRefused + ": it gave back").json();
  EXPECT_EQ(functions_of(report["stacks"][0])[1], "hoard");
  EXPECT_NEAR(report["stacks"][0]["bytes"], 64 * kMiB, 3 * kMiB);
  EXPECT_EQ(report["postmortem"]["refusals"][0]["fatal"], true);

  const Reported file{daemon.folder().path("run.alloctrace")};
  EXPECT_THAT(run(joined({kAlloctrace, "run", "-o", file.path, "--"}, command)).err,
              HasSubstr("It gave back 64."));
  EXPECT_EQ(file.postmortem()["refusals"][0]["requested_bytes"][0], 50 * kMiB);
}

TEST(Deaths, ThresholdsDumpTheLiving) {
  REQUIRE_ROOT();
  DumpingDaemon daemon("check_interval = \"20ms\"\nsize = \"48M\"\ngrowth = \"24M\"");
  Child grower({VICTIM_64, "limit_as=512", "hoard=64", "wait=1", "hoard=32", "wait=2", "mmap=390",
                "wait=3"});
  const Json report = daemon.await_dump(grower.pid(), "passed the size threshold").json();
  EXPECT_EQ(functions_of(report["stacks"][0])[0], "hoard");
  grower.send("\n");
  daemon.await_line(grower.pid(), "passed the growth threshold");
  grower.send("\n");
  const Json near = daemon.await_dump(grower.pid(), "is near a memory limit").postmortem();
  EXPECT_EQ(near["cause"], "near_process_limit");
  EXPECT_EQ(near["rlimits"]["address_space_bytes"], 512 * kMiB);
  EXPECT_THAT(near["summary"].get<std::string>(), HasSubstr("RLIMIT_AS is 512"));
  EXPECT_TRUE(grower.running());
}

TEST(Deaths, ACrashLoopKeepsTheFirstAndTheLatest) {
  REQUIRE_ROOT();
  DumpingDaemon daemon("burst = 2");
  std::vector<pid_t> pids(20);
  for (pid_t& pid : pids) pid = die_by(SIGABRT, {"hoard=1"});
  daemon.await_line(pids.back(), "was killed");
  const Json dumps = daemon.dumps();
  ASSERT_THAT(pids_in(dumps), ElementsAre(pids[0], pids[1], pids.back()));
  EXPECT_EQ(Reported{dumps[2]["path"]}.postmortem()["skipped"], 17);
}

TEST(Deaths, ACheckpointIsOfferedOnlyAfterAnUncleanEnd) {
  REQUIRE_ROOT();
  Child hoarder({VICTIM_64, "wait=1", "hoard=300", "wait=2"});
  DumpingDaemon daemon("checkpoint_interval = \"100ms\"");
  hoarder.send("\n");
  ASSERT_TRUE(hoarder.await("waiting 2"));
  const Reported checkpoint{daemon.state_dir() + "/dumps/.checkpoint"};
  // One from the first moments of the hoarding may have another stack on top.
  const auto await_checkpoint = [&](uint64_t least_top_bytes = 0) {
    ASSERT_TRUE(eventually([&] {
      if (!fs::exists(checkpoint.path)) return false;
      const Json saved = checkpoint.json();
      EXPECT_EQ(saved.at("postmortem").at("cause"), "checkpoint");
      return saved.value("/stacks/0/bytes"_json_pointer, uint64_t{0}) >= least_top_bytes;
    })) << "no checkpoint came with a stack of "
        << least_top_bytes << " bytes";
  };
  await_checkpoint(256 * kMiB);
  daemon.kill();
  daemon.launch();
  const Json dumps = daemon.dumps();
  ASSERT_EQ(dumps.size(), 1);
  const Json report = Reported{dumps[0]["path"]}.json();
  EXPECT_EQ(report["postmortem"]["cause"], "checkpoint");
  EXPECT_EQ(functions_of(report["stacks"][0])[0], "hoard");

  await_checkpoint();
  daemon.reload("checkpoint_interval = \"off\"");
  EXPECT_TRUE(eventually([&] { return !fs::exists(checkpoint.path); }));
  daemon.reload("checkpoint_interval = \"100ms\"");
  await_checkpoint();
  daemon.stop();
  daemon.launch();
  EXPECT_EQ(daemon.dumps(), dumps);
}

TEST(Deaths, AFullDiskLeavesEarlierDumpsWholeAndNoHalfFile) {
  REQUIRE_ROOT();
  DumpingDaemon daemon(
      "", {"unshare", "--mount", "bash", "-c",
           R"(mkdir "${!#}" && mount -t tmpfs -o size=256k small "${!#}" && exec "$@")", "bash"});
  const pid_t first = die_by(SIGABRT);
  daemon.await_line(first, "was killed");
  const std::string disk = fmt::format("/proc/{}/root{}", daemon.child().pid(), daemon.state_dir());
  std::ofstream(disk + "/filler") << std::string(kMiB, 'x');

  die_by(SIGSEGV);
  ASSERT_TRUE(daemon.child().await("No space left on device"));
  EXPECT_EQ(std::distance(fs::directory_iterator(disk + "/dumps"), {}), 1);
  EXPECT_THAT(output_of({kAlloctrace, "dumps", "latest", "--socket", daemon.socket()}),
              HasSubstr("SIGABRT"));

  fs::remove(disk + "/filler");
  const pid_t third = die_by(SIGBUS);
  daemon.await_line(third, "was killed");
  EXPECT_THAT(pids_in(daemon.dumps()), ElementsAre(first, third));
}

TEST(Deaths, EveryDumpOpensAfterTheDaemonIsKilledInMidWrite) {
  REQUIRE_ROOT();
  DumpingDaemon daemon("rate_interval = 0\ncheckpoint_interval = \"20ms\"");
  const std::string folder = daemon.state_dir() + "/dumps";
  std::mt19937 random(5);
  const int kills = at_full_size() ? 200 : 5;
  int caught_writing = 0;
  size_t opened = 0;
  for (int round = 0; round < kills; ++round) {
    const pid_t earlier = die_by(SIGKILL, {});
    daemon.await_line(earlier, "was killed");
    const UniqueFd changes(inotify_init1(IN_CLOEXEC));
    ASSERT_GE(inotify_add_watch(changes.get(), folder.c_str(), IN_CREATE), 0);
    const Child crash({VICTIM_64, "hoard=1", "signal=6"});
    pollfd created{changes.get(), POLLIN};
    ASSERT_EQ(poll(&created, 1, 60'000), 1);
    // This waits for nothing: it moves the kill to another point of the write.
    if (const auto us = random() % 600; us > 200) usleep(us - 200);
    daemon.kill();
    for (const auto& file : fs::directory_iterator(folder)) {
      caught_writing += file.path().filename().string().starts_with(".draft") ? 1 : 0;
    }
    daemon.launch();
    const Json dumps = daemon.dumps();
    ASSERT_THAT(pids_in(dumps), Contains(earlier));
    for (const Json& dump : dumps) {
      ASSERT_EQ(dump["problem"], "");
      ASSERT_TRUE(proto::read_recording(dump["path"])) << dump["path"];
      fs::remove(dump["path"].get<std::string>());
      ++opened;
    }
  }
  fmt::print("{} kills, of which {} left a draft behind; {} dumps opened\n", kills, caught_writing,
             opened);
}

TEST(Deaths, AUserSeesOnlyTheirOwnDumpsAndNoOtherProcess) {
  REQUIRE_ROOT();
  DumpingDaemon daemon;
  const std::string program = daemon.folder().path("victim");
  fs::copy_file(VICTIM_64, program);
  const Words as_user{"setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"};
  Child neighbour({VICTIM_64, "hoard=8", "wait"});
  Child mine(joined(as_user, {program, "hoard=8", "wait"}));
  ASSERT_TRUE(neighbour.await("waiting") && mine.await("waiting"));
  mine.signal(SIGKILL);
  ASSERT_FALSE(daemon.await_dump(mine.pid(), "was killed").postmortem()["neighbours"].empty());
  const std::string roots = fs::path(daemon.await_dump(die_by(SIGABRT), "was killed").path).stem();

  const auto get = [&](const std::string& route) {
    return Json::parse(output_of(joined(
        as_user, {"curl", "-s", "--unix-socket", daemon.socket(), "http://localhost" + route})));
  };
  const Json listed = get("/v1/dumps")["dumps"];
  if (read_file("/proc/sys/kernel/yama/ptrace_scope", kMiB).value_or("0\n") != "0\n") {
    EXPECT_TRUE(listed.empty());
    GTEST_SKIP() << "Yama hides every dump from an ordinary user";
  }
  ASSERT_THAT(pids_in(listed), ElementsAre(mine.pid()));
  EXPECT_THAT(listed[0]["summary"].get<std::string>(), EndsWith("SIGKILL."));
  const Json postmortem = get("/v1/dumps/latest?format=json")["postmortem"];
  EXPECT_EQ(postmortem["pid"], mine.pid());
  EXPECT_EQ(postmortem["summary"], listed[0]["summary"]);
  EXPECT_TRUE(postmortem["neighbours"].empty());
  EXPECT_EQ(get("/v1/dumps/" + roots)["kind"], "not_found");

  const std::string saved = daemon.folder().path("saved.alloctrace");
  output_of({kAlloctrace, "dumps", roots, "-o", saved, "--socket", daemon.socket()});
  EXPECT_THAT(Reported{saved}.text(), HasSubstr("SIGABRT"));
  EXPECT_THAT(output_of({kAlloctrace, "dumps", "--socket", daemon.socket()}), HasSubstr(roots));
}

TEST(Deaths, RunAndCaptureRecordTheCause) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  const Reported file{folder.path("out.alloctrace")};
  const Words traced{kAlloctrace, "run", "-o", file.path, "--"};
  const Outcome outcome =
      run(joined(traced, {"sh", "-c", VICTIM_64 " limit_as=100 malloc=200 exit=1; exit 7"}));
  EXPECT_EQ(outcome.status, 7);
  EXPECT_THAT(outcome.err, HasSubstr(kRefused));
  const Json last = file.postmortem().at("refusals").back();
  EXPECT_EQ(last["call"], "heap");
  EXPECT_EQ(last["verdict"], "rlimit_as");
  EXPECT_EQ(functions_of(last)[0], "ask_allocator");

  run_to(3, joined(traced, {VICTIM_64, "exit=3"}));
  EXPECT_TRUE(file.postmortem().is_null());

  DumpingDaemon daemon;
  for (const std::string& socket : {daemon.socket(), folder.path("none")}) {
    Child victim({VICTIM_64, "wait", "signal=7"});
    ASSERT_TRUE(victim.await("waiting"));
    Child capture({kAlloctrace, "capture", "--pid", std::to_string(victim.pid()), "-o", file.path},
                  {"ALLOCTRACE_SOCKET=" + socket});
    ASSERT_TRUE(capture.await("Capturing")) << capture.err();
    victim.send("\n");
    EXPECT_EQ(capture.finish().status, 0);
    EXPECT_THAT(file.postmortem()["summary"].get<std::string>(), EndsWith("killed by SIGBUS."));
  }
}

}  // namespace
}  // namespace alloctrace::testing

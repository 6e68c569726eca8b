// Processes are followed and kept apart, and tracing changes nothing that they do.
#include <poll.h>

#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <random>
#include <sstream>
#include <thread>

#include "base/files.h"
#include "tests/e2e/tracing/traced.h"
#include "tests/support/setgid_copy.h"

namespace alloctrace::testing {
namespace {

using proto::Process;
using proto::Recording;

TEST(Run, PassesOnInputOutputAndStatus) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const std::string file = scratch.path("a.alloctrace");
  const Outcome outcome = run(run_command({"sh", "-c", "cat; exit 42"}, file), "one\ntwo\n");
  EXPECT_EQ(outcome.status, 42);
  EXPECT_EQ(outcome.out, "one\ntwo\n");
  EXPECT_NE(outcome.err, "");

  const Traced traced(outcome, outcome, file);
  ASSERT_FALSE(traced.recording.processes().empty());
  EXPECT_EQ(traced.recording.processes(0).fate(), Process::FATE_EXITED);
  EXPECT_EQ(traced.recording.processes(0).exit_code(), 42U);
}

TEST(Run, ReportsADeathBySignal) {
  REQUIRE_ROOT();
  const Traced traced = trace_run({"sh", "-c", "kill -KILL $$"});
  EXPECT_EQ(traced.tracer.status, 128 + SIGKILL);
  ASSERT_EQ(traced.recording.processes_size(), 1);
  EXPECT_EQ(traced.recording.processes(0).fate(), Process::FATE_KILLED);
  EXPECT_EQ(traced.recording.processes(0).signal(), uint32_t{SIGKILL});
}

TEST(Children, AForkedChildFreesAnInheritedBlockAndReusesItsAddress) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"forked_child"}));
  expect_ledger(traced);
  ASSERT_EQ(traced.recording.processes_size(), 2);
  EXPECT_EQ(traced.recording.processes(1).parent_pid(), traced.recording.processes(0).pid());
}

void expect_replaced_by_fixed_address(const Traced& traced) {
  expect_ledger(traced);
  ASSERT_EQ(traced.recording.processes_size(), 2);
  const Process& before = traced.recording.processes(0);
  const Process& after = traced.recording.processes(1);
  EXPECT_EQ(before.name(), "scenarios");
  EXPECT_EQ(before.fate(), Process::FATE_REPLACED);
  EXPECT_EQ(after.name(), "fixed_address");
  EXPECT_EQ(after.pid(), before.pid());
  EXPECT_TRUE(traced.stacks().of(after).through("before_exec").rows().empty());
  EXPECT_TRUE(traced.stacks().of(before).through("one_leak").rows().empty());
}

TEST(Children, AnExecRetiresTheOldHeap) {
  REQUIRE_ROOT();
  expect_replaced_by_fixed_address(
      trace_run(scenario({"replaced_by_exec", fixture("fixed_address")})));
}

// The kernel takes such a program's perf events away.
TEST(Children, ThatExecASetgidProgramStayTraced) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const std::string program = setgid_copy(fixture("fixed_address"), scratch);
  const Traced traced = trace_run({"env", program, "one_leak"});
  expect_ledger(traced);
  EXPECT_EQ(traced.recording.processes().rbegin()->executable(), program);
}

TEST(Children, VforkAndPosixSpawnLeaveTheParentsHeapAlone) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"spawned_children", fixture("fixed_address")})));
}

TEST(Children, AreCompleteFromTheirFirstAllocationInAStorm) {
  REQUIRE_ROOT();
  expect_ledger(
      trace_run(scenario({"process_storm", fixture("fixed_address"), fixture("scenarios")})));
}

TEST(Children, StayTracedWhileTheirRelativesExit) {
  REQUIRE_ROOT();
  // Before 6.12 a grandchild can lose its probes until the tracer has heard of its parent.
  const Words marker = kernel_is_at_least(6, 12) ? Words{} : Words{fixture("musl_static")};
  expect_ledger(trace_run(scenario({"dying_relatives"}) + marker));
}

TEST(Children, WithAReusedPidAreKeptApart) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const std::string file = scratch.path("a.alloctrace");
  const Outcome outcome = run(Words{"unshare", "--pid", "--fork", "--mount-proc"} +
                              run_command(scenario({"reused_pid"}), file));
  const Traced traced(outcome, outcome, file);
  expect_ledger(traced);
  ASSERT_EQ(traced.recording.processes_size(), 3);
  const Process& first = traced.recording.processes(1);
  const Process& second = traced.recording.processes(2);
  EXPECT_EQ(first.pid(), traced.ledger().at(0).pid);
  EXPECT_EQ(second.pid(), first.pid());
  EXPECT_EQ(traced.stacks().of(first).sum("live").bytes, 5001U);
  EXPECT_EQ(traced.stacks().of(second).sum("live").bytes, 5002U);
}

TEST(Attach, WhileOnlyAWorkerThreadAllocates) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"only_worker_allocates"})).finish());
}

TEST(Attach, AfterTheMainThreadHasExited) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"main_exits_before_capture"})).finish());
}

TEST(Attach, BeforeTheMainThreadExits) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"main_exits_during_capture"})).finish());
}

TEST(Attach, BeforeAnotherThreadExecs) {
  REQUIRE_ROOT();
  expect_replaced_by_fixed_address(
      Capture(scenario({"worker_execs", fixture("fixed_address")})).finish());
}

void expect_finishes_unharmed(Child& busy_target) {
  const Outcome outcome = busy_target.finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "ready\nfinished\n");
}

// The page faults of its reaped children, which grow as each round of the scenario "busy" ends.
std::string progress_of(const Child& busy_target) {
  constexpr int kField = 11;
  std::istringstream stat(
      read_file("/proc/" + std::to_string(busy_target.pid()) + "/stat", 4096).value());
  std::string word;
  for (int i = 0; i < kField; i++) stat >> word;
  return word;
}

TEST(Attach, EndsOnInterruptAndLeavesTheTargetRunning) {
  REQUIRE_ROOT();
  Capture capture(scenario({"busy", fixture("scenarios")}));
  // The first of these rounds may have allocated before the capture.
  for (int round = 0; round < 2; round++) {
    const std::string before = progress_of(capture.target());
    ASSERT_TRUE(eventually([&] { return progress_of(capture.target()) != before; }));
  }
  capture.tracer().signal(SIGINT);
  const Traced traced = capture.finish_tracer();
  EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
  EXPECT_EQ(traced.recording.ending(), Recording::ENDING_STOPPED);
  EXPECT_GT(traced.stacks().through("busy").sum("allocated").count, 0U);
  expect_finishes_unharmed(capture.target());
}

TEST(Attach, EndsAfterItsDuration) {
  REQUIRE_ROOT();
  Capture capture(scenario({"busy", fixture("scenarios")}), {"--duration", "1s"});
  const Traced traced = capture.finish_tracer();
  EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
  EXPECT_EQ(traced.recording.ending(), Recording::ENDING_DURATION_ELAPSED);
  EXPECT_GE(traced.recording.duration_ns(), 1'000'000'000U);
  expect_finishes_unharmed(capture.target());
}

TEST(Survival, ALongjmpOutOfASignalHandlerInsideTheAllocator) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"jump_out_of_allocator"}));
  expect_ledger(traced);
  ASSERT_EQ(traced.recording.processes_size(), 1);
  EXPECT_GT(traced.recording.processes(0).abandoned_calls(), 0U);
}

TEST(Survival, Coroutines) {
  REQUIRE_ROOT();
  // Nothing marks the root of a stack that makecontext prepared.
  expect_ledger(trace_run(scenario({"switch_stacks"})), Stacks::kMayBeTruncated);
}

TEST(Survival, ASeccompAllowlist) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"under_allowlist"})));
  // On kernels whose return probes would kill it, the flag is not obeyed.
  expect_ledger(trace_run(scenario({"under_allowlist"}), {"--return-probes"}));
}

constexpr int kKills = 8;

// Even rounds kill the tracer as it starts up, odd rounds once it is at work.
void kill_at_random(Child& tracer, std::string_view at_work, int round) {
  std::mt19937 random(round);
  if (round % 2 == 1) {
    ASSERT_TRUE(tracer.await(at_work)) << tracer.err();
  }
  std::this_thread::sleep_for(
      std::chrono::microseconds(random() % (round % 2 == 1 ? 100'000 : 600'000)));
  tracer.signal(SIGKILL);
  EXPECT_EQ(tracer.finish().status, 128 + SIGKILL) << tracer.err();
}

TEST(Survival, AKilledCapture) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  Child target(scenario({"busy", fixture("scenarios")}));
  ASSERT_TRUE(target.await("ready"));
  for (int round = 0; round < kKills; round++) {
    Child tracer(capture_command(target.pid(), scratch.path("a.alloctrace")));
    kill_at_random(tracer, "Capturing", round);
  }
  expect_finishes_unharmed(target);
}

TEST(Survival, AKilledRun) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  for (int round = 0; round < kKills; round++) {
    SCOPED_TRACE(round);
    // Every descendant inherits the writing end, so the pipe hangs up when the last has ended.
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const UniqueFd watch(ends[0]);
    UniqueFd inherited(ends[1]);
    Child tracer(
        run_command(scenario({"busy", fixture("scenarios")}), scratch.path("a.alloctrace")));
    inherited.reset();
    kill_at_random(tracer, "ready", round);

    pollfd hang_up{watch.get(), POLLIN, 0};
    ASSERT_EQ(poll(&hang_up, 1, 30'000), 1) << "a process was left behind, perhaps stopped";
    // A command that had not begun may never begin.
    if (!tracer.out().empty()) {
      EXPECT_EQ(tracer.out(), "ready\nfinished\n") << tracer.err();
    }
  }
}

}  // namespace
}  // namespace alloctrace::testing

// Hooks go in and out of a program whose threads do all that has crashed or hung other tools.
// bench/attach/storm.sh runs it for far longer.
#include "sources/shm/attach/injector.h"
#include "tests/e2e/attach/process_state.h"
#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

constexpr int kCyclesPerCapture = 5;
constexpr int kCyclesPerCommand = 101;

void capture_briefly(pid_t pid, int number) {
  const Words sampling = number % 2 == 0 ? kAtAnyCost : Words{"--sample-bytes", "16K"};
  const Words launcher = number % 3 == 0 ? Words{} : without_privileges();
  const Traced traced = Tracer(by_pid(pid) + sampling + Words{"-d", "50ms"}, launcher).finish();
  expect_in_process(traced);
  expect_nothing_lost(traced);
}

void cycle_by_commands(pid_t pid, int number) {
  ASSERT_TRUE(attach(pid, {"--sample-bytes", "4K"}));
  if (number / 2 % 2 == 0) capture_briefly(pid, number);
  ASSERT_TRUE(detach(pid));
  if (number / 2 % 2 != 0) capture_briefly(pid, number);
}

void capture_briefly(engine::Engine& engine, pid_t pid, int number) {
  const auto capture = engine.start({.pid = pid,
                                     .sample_bytes = number % 2 == 0 ? 0U : 16U << 10,
                                     .heap_source = engine::HeapSourceChoice::kInProcess});
  ASSERT_TRUE(capture) << capture.error().message;
  ASSERT_TRUE(eventually([&] { return (*capture)->progress().allocations > 0; }));
  EXPECT_EQ((*capture)->progress().lost_events, 0);
}

// Most of a command's time goes to starting it. Every other pair of captures finds the sampler in.
void cycle(engine::Engine& engine, pid_t pid, int number) {
  if (number % kCyclesPerCommand == 0) return cycle_by_commands(pid, number / kCyclesPerCommand);
  const int capture = number / kCyclesPerCapture;
  const bool captures = number % kCyclesPerCapture == 0;
  const auto attached = engine.injector()->attach_sampler(pid, 4 << 10);
  ASSERT_EQ(attached, true) << (attached ? "" : attached.error().message);
  if (captures && capture / 2 % 2 == 0) capture_briefly(engine, pid, capture);
  const auto detached = engine.injector()->detach_sampler(pid);
  ASSERT_EQ(detached, true) << (detached ? "" : detached.error().message);
  if (captures && capture / 2 % 2 != 0) capture_briefly(engine, pid, capture);
}

uint64_t private_and_shared_bytes(pid_t pid) {
  return status_bytes(pid, "RssAnon") + status_bytes(pid, "RssShmem");
}

TEST(Storm, LeavesNoCrashHangWrongResultOrGrowth) {
  const auto engine = shm::create_unprivileged_engine({}, "it is not needed");
  ASSERT_TRUE(engine);
  Drill storm(without_privileges() + storm_command());
  const pid_t pid = storm.pid();
  storm.order("rest");
  const MappedCode code(pid);
  const auto descriptors = descriptors_of(pid);

  // What the first cycle maps is there to stay.
  storm.order("resume");
  cycle(**engine, pid, 0);
  const uint64_t first_rounds = storm.order("rest");
  const size_t mappings = count_mappings(pid);
  const uint64_t resident = private_and_shared_bytes(pid);

  storm.order("resume");
  const int cycles = count_from_environment("ALLOCTRACE_STORM_CYCLES", 202);
  for (int number = 1; number <= cycles; ++number) {
    cycle(**engine, pid, number);
    ASSERT_TRUE(storm.child().running() && !HasFailure())
        << "in cycle " << number << ", with status " << storm.child().finish().status << ": "
        << storm.child().err();
  }
  const uint64_t rounds = storm.order("rest") - first_rounds;
  fmt::print("{} cycles, {} rounds of work; mappings {} to {}; resident {} to {} KiB\n", cycles,
             rounds, mappings, count_mappings(pid), resident >> 10,
             private_and_shared_bytes(pid) >> 10);
  EXPECT_EQ(code.changed_bytes(), 0);
  EXPECT_EQ(descriptors_of(pid), descriptors);
  // glibc may have made another arena, which is two mappings.
  EXPECT_LE(count_mappings(pid), mappings + 2);
  EXPECT_LE(private_and_shared_bytes(pid), resident + 4 * kMib);
  const Outcome outcome = storm.child().finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

}  // namespace
}  // namespace alloctrace::testing

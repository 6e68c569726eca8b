// Hooks go in and out of a program whose threads do all that has crashed or hung other tools.
// bench/attach/storm.sh runs it for far longer.
#include "tests/e2e/attach/process_state.h"
#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

constexpr int kCyclesPerCapture = 5;

void capture_briefly(pid_t pid, int number) {
  const Words sampling = number % 2 == 0 ? kAtAnyCost : Words{"--sample-bytes", "16K"};
  const Words launcher = number % 3 == 0 ? Words{} : without_privileges();
  const Traced traced = Tracer(by_pid(pid) + sampling + Words{"-d", "50ms"}, launcher).finish();
  expect_in_process(traced);
  expect_nothing_lost(traced);
}

// Every other pair of captures finds the sampler in.
void cycle(pid_t pid, int number) {
  const int capture = number / kCyclesPerCapture;
  const bool captures = number % kCyclesPerCapture == 0;
  ASSERT_TRUE(attach(pid, {"--sample-bytes", "4K"}));
  if (captures && capture / 2 % 2 == 0) capture_briefly(pid, capture);
  ASSERT_TRUE(detach(pid));
  if (captures && capture / 2 % 2 != 0) capture_briefly(pid, capture);
}

uint64_t private_and_shared_bytes(pid_t pid) {
  return status_bytes(pid, "RssAnon") + status_bytes(pid, "RssShmem");
}

TEST(Storm, LeavesNoCrashHangWrongResultOrGrowth) {
  Drill storm(without_privileges() + storm_command());
  const pid_t pid = storm.pid();
  storm.order("rest");
  const MappedCode code(pid);
  const auto descriptors = descriptors_of(pid);

  // What the first cycle maps is there to stay.
  storm.order("resume");
  cycle(pid, 0);
  const uint64_t first_rounds = storm.order("rest");
  const size_t mappings = count_mappings(pid);
  const uint64_t resident = private_and_shared_bytes(pid);

  storm.order("resume");
  const int cycles = count_from_environment("ALLOCTRACE_STORM_CYCLES", 15);
  for (int number = 1; number <= cycles; ++number) {
    cycle(pid, number);
    ASSERT_TRUE(storm.child().running() && !HasFailure())
        << "in cycle " << number << ": " << storm.child().err();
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

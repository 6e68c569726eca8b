// A sampled capture without a daemon, whose probes are links where the kernel has them.
#include <gmock/gmock.h>
#include <sys/utsname.h>

#include <cstdio>
#include <utility>

#include "tests/support/requirements.h"
#include "tests/tracing/traced.h"

namespace alloctrace::testing {
namespace {

// Blocks of 100 bytes or more are all but certain to be sampled, at a weight of one.
const Words kEveryBlock{"--sample-bytes", "1"};

bool kernel_can_skip_return_probes() {
  utsname system{};
  uname(&system);
  std::pair<int, int> version;
  std::sscanf(system.release, "%d.%d", &version.first, &version.second);
  return version >= std::pair(6, 13);
}

TEST(SampledCapture, GivesEachCallOneChance) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"every_way_to_malloc"}), {"--sample-bytes", "4K"}).finish());
}

TEST(SampledCapture, LeavesOutTheReturnProbeOfAnUnsampledCall) {
  REQUIRE_ROOT();
  const Traced traced = Capture(scenario({"tiny_blocks"}), {"--sample-bytes", "1G"}).finish();
  EXPECT_TRUE(traced.allocator("glibc").value_or(proto::Allocator()).covered());
  EXPECT_EQ(traced.printed("trampoline") == 0, kernel_can_skip_return_probes());
}

TEST(SampledCapture, TakesItsBreakpointsOutOfAChildAndMissesNoCall) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"child_left_alone"}), kEveryBlock).finish());
}

TEST(SampledCapture, OutlastsTheMainThread) {
  REQUIRE_ROOT();
  for (const char* name : {"main_exits_before_capture", "main_exits_during_capture"}) {
    SCOPED_TRACE(name);
    expect_ledger(Capture(scenario({name}), kEveryBlock).finish());
  }
}

}  // namespace
}  // namespace alloctrace::testing

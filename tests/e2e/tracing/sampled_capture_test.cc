// A sampled capture without a daemon.
#include <csignal>

#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {
namespace {

// Blocks of 100 bytes or more are all but certain to be sampled, at a weight of one.
const Words kEveryBlock{"--sample-bytes", "1"};

TEST(SampledCapture, GivesEachCallOneChance) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"every_way_to_malloc"}), {"--sample-bytes", "4K"}).finish());
}

TEST(SampledCapture, TakesItsBreakpointsOutOfAChildAndMissesNoCall) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"child_left_alone"}), kEveryBlock).finish());
}

TEST(SampledCapture, OutlastsTheMainThread) {
  REQUIRE_ROOT();
  expect_ledger(Capture(scenario({"main_exits_before_capture"}), kEveryBlock).finish());

  // A stopped tracer could mend no gap.
  Capture during(scenario({"main_exits_during_capture"}), kEveryBlock);
  ASSERT_TRUE(during.tracer().pause());
  during.target().send("\n");
  ASSERT_TRUE(during.target().await("alone"));
  during.target().finish();
  during.tracer().signal(SIGCONT);
  expect_ledger(during.finish());
}

}  // namespace
}  // namespace alloctrace::testing

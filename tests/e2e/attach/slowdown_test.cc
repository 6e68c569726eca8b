// No capture cripples a process unasked.
#include <cmath>

#include "tests/e2e/attach/process_state.h"
#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

constexpr uint64_t kFallbackInterval = 32 << 10;

double stated_deviation(const Selection& stacks) {
  double variance = 0;
  for (const Selection::Row& row : stacks.rows()) variance += row.usage->live_variance();
  return std::sqrt(variance);
}

TEST(Slowdown, MakesAPlainCaptureGoOverToSampling) {
  Drill service(service_command());
  Tracer tracer(by_pid(service.pid()));
  uint64_t leaked = service.order("leak", 20'000);
  const uint64_t cached = service.order("fill_cache", 10'000);
  keep_busy(service);
  ASSERT_TRUE(tracer.child().await("goes on by sampling")) << tracer.child().err();
  ASSERT_EQ(service.order("empty_cache"), cached);
  leaked += service.order("leak", 20'000);
  const Traced traced = tracer.stop();

  expect_in_process(traced);
  expect_nothing_lost(traced);
  EXPECT_EQ(traced.recording.ending(), proto::Recording::ENDING_STOPPED);
  const proto::CaptureCost& cost = traced.recording.processes(0).cost();
  EXPECT_TRUE(cost.has_sampled_since_ns());
  EXPECT_EQ(cost.max_slowdown(), 2);
  EXPECT_GT(cost.added_ns(), 0);
  EXPECT_THAT(unwrapped(traced.text_report()),
              ::testing::ContainsRegex("Cost:? about .* went over to sampling"));

  const uint64_t estimate = live_under(traced, "leak");
  EXPECT_THAT(estimate, is_estimate_of(leaked, kFallbackInterval));
  EXPECT_NEAR(estimate, leaked, 5 * stated_deviation(traced.stacks().through("leak")));
  EXPECT_GT(traced.stacks().through("fill_cache").sum("allocated").bytes, 0);
  EXPECT_EQ(traced.stacks().sum("live").bytes, estimate) << traced.stacks().describe();
}

// A plain capture would go over to sampling in a fraction of these calls.
TEST(Slowdown, IsAllowedByMaxSlowdownNone) {
  Drill service(service_command());
  Tracer tracer(by_pid(service.pid()) + kAtAnyCost);
  const uint64_t churned = service.order("churn", 2'000'000);
  const uint64_t leaked = service.order("leak", 100);
  const Traced traced = tracer.stop();
  expect_in_process(traced);
  expect_nothing_lost(traced);
  EXPECT_FALSE(traced.recording.processes(0).cost().has_sampled_since_ns());
  EXPECT_EQ(traced.stacks().through("churn").sum("allocated").bytes, churned);
  EXPECT_EQ(traced.stacks().sum("live").bytes, leaked);
}

TEST(Slowdown, EndsACaptureThatNeedsProbes) {
  REQUIRE_ROOT();
  Drill service(service_command());
  ASSERT_TRUE(service.order("forbid_memfd"));
  const MappedCode code(service.pid());
  Tracer tracer(by_pid(service.pid()));
  const uint64_t leaked = service.order("leak", 100);
  keep_busy(service);
  const Traced traced = tracer.finish();

  EXPECT_EQ(traced.recording.ending(), proto::Recording::ENDING_OVER_BUDGET);
  EXPECT_TRUE(traced.recording.processes(0).cost().ended_capture());
  EXPECT_EQ(live_under(traced, "leak"), leaked);
  EXPECT_THAT(traced.report("json"), HasSubstr("over_budget"));
  EXPECT_EQ(code.changed_bytes(), 0);
  EXPECT_GT(service.order("total_churned"), 0);
}

}  // namespace
}  // namespace alloctrace::testing

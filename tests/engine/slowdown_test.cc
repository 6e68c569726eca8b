#include <gmock/gmock.h>

#include "engine/options.h"
#include "engine/slowdown_meter.h"

namespace alloctrace::engine {
namespace {

constexpr uint64_t kMs = 1'000'000;

// Adds periods of 100 ms, and returns the number of the first that passes the limit, or 0.
int periods_until_past_limit(SlowdownMeter& meter, uint64_t cpu_ms, uint64_t added_ms) {
  for (int period = 1; period <= 1000; ++period) {
    meter.add(100 * kMs, cpu_ms * kMs, added_ms * kMs);
    if (meter.is_past_limit()) return period;
  }
  return 0;
}

int periods_within(std::optional<double> limit, uint64_t cpu_ms, uint64_t added_ms) {
  SlowdownMeter meter(limit);
  return periods_until_past_limit(meter, cpu_ms, added_ms);
}

TEST(SlowdownMeter, PassesItsLimitOnceTheExcessAddsUpTo50Ms) {
  EXPECT_EQ(periods_within(2, 100, 49), 0);
  EXPECT_EQ(periods_within(2, 100, 53), 17);
  EXPECT_EQ(periods_within(2, 100, 90), 2);
  EXPECT_EQ(periods_within(2, 400, 212), 5);  // on four cores
  EXPECT_EQ(periods_within(5, 100, 79), 0);
  EXPECT_EQ(periods_within(5, 100, 83), 17);
  EXPECT_EQ(periods_within(std::nullopt, 100, 99), 0);
}

TEST(SlowdownMeter, AllowsAnIdleProcessATwentiethOfACore) {
  EXPECT_EQ(periods_within(2, 5, 4), 0);
  // The excess is 3 ms a period until the last second's cost passes 50 ms, and 3.5 ms from the
  // 10th.
  EXPECT_EQ(periods_within(2, 9, 8), 16);
}

TEST(SlowdownMeter, ForgivesShortBurstsButGivesNoCreditForAQuietPast) {
  SlowdownMeter meter(2);
  for (int burst = 0; burst < 100; ++burst) {
    meter.add(100 * kMs, 100 * kMs, 90 * kMs);
    ASSERT_FALSE(meter.is_past_limit()) << burst;
    meter.add(100 * kMs, 100 * kMs, 0);
  }
  EXPECT_EQ(periods_until_past_limit(meter, 100, 90), 2);
}

TEST(SlowdownMeter, ShowsTheRecentSlowdownAndKeepsTheTotals) {
  SlowdownMeter meter(2);
  EXPECT_EQ(meter.recent_slowdown(), 1);
  for (int i = 0; i < 100; ++i) meter.add(100 * kMs, 100 * kMs, 75 * kMs);
  EXPECT_NEAR(meter.recent_slowdown(), 4, 1e-9);
  for (int i = 0; i < 100; ++i) meter.add(100 * kMs, 100 * kMs, 20 * kMs);
  EXPECT_NEAR(meter.recent_slowdown(), 1.25, 0.001);

  meter.add(1000 * kMs, 1000 * kMs, 900 * kMs);
  ASSERT_TRUE(meter.is_past_limit());
  meter.start_afresh();
  EXPECT_FALSE(meter.is_past_limit());
  EXPECT_EQ(meter.recent_slowdown(), 1);
  EXPECT_EQ(meter.cpu_ns(), 21'000 * kMs);
  EXPECT_EQ(meter.added_ns(), 10'400 * kMs);
}

TEST(SlowdownMeter, BoundsAnEstimateByTheCpuTimeThatWasUsed) {
  SlowdownMeter meter(2);
  meter.add(100 * kMs, 0, 900 * kMs);
  EXPECT_EQ(meter.recent_slowdown(), 1);
  EXPECT_FALSE(meter.is_past_limit());
  meter.add(100 * kMs, 100 * kMs, 900 * kMs);
  EXPECT_LT(meter.added_ns(), meter.cpu_ns());
  EXPECT_NEAR(meter.recent_slowdown(), 100, 0.001);
}

TEST(MaxSlowdown, IsAFactorAboveOneOrNone) {
  const std::vector<std::pair<const char*, double>> good{
      {"5", 5}, {"5x", 5}, {" 1.5X\r", 1.5}, {"1.01", 1.01}, {"1000x", 1000}, {"None", 0}};
  for (const auto& [text, factor] : good) EXPECT_EQ(parse_max_slowdown(text), factor) << text;
  for (const char* text : {"", "x", "0", "1", "1x", "-2", "1001", "nan", "inf", "2xx", "50%"}) {
    const auto refused = parse_max_slowdown(text);
    ASSERT_FALSE(refused) << text;
    EXPECT_THAT(refused.error().message, ::testing::HasSubstr("such as 5x, or none"));
  }
}

TEST(MaxSlowdown, IsTwoUnlessItIsGivenOrProbesAreAskedFor) {
  using enum HeapSourceChoice;
  EXPECT_EQ(slowdown_limit(std::nullopt, kAuto), 2);
  EXPECT_EQ(slowdown_limit(std::nullopt, kInProcess), 2);
  EXPECT_EQ(slowdown_limit(std::nullopt, kProbes), std::nullopt);
  EXPECT_EQ(slowdown_limit(5, kProbes), 5);
  EXPECT_EQ(slowdown_limit(0, kAuto), std::nullopt);
}

}  // namespace
}  // namespace alloctrace::engine

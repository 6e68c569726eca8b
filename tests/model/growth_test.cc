// Telling a leak from a swing.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "model/growth_detector.h"
#include "tests/model/replay.h"

namespace alloctrace::model {
namespace {

constexpr double kWindowSeconds = 600;

// Looks at `mebibytes(seconds)` at uneven times, as the agent does, and judges after each look.
struct Looks {
  template <class Curve>
  Looks(double windows, Curve mebibytes) {
    GrowthDetector watch;
    std::mt19937_64 random(5);
    for (double seconds = 1; seconds < windows * kWindowSeconds;
         seconds += 5 + static_cast<double>(random() % 1000) / 100) {
      watch.add({static_cast<uint64_t>(seconds * 1e9),
                 static_cast<uint64_t>(mebibytes(seconds) * static_cast<double>(kMiB))},
                16 * kMiB);
      last = watch.evaluate(16 * kMiB);
      if (last.rising) flagged_seconds.insert(seconds);
    }
  }

  GrowthDetector::Verdict last;
  std::set<double> flagged_seconds;
};

double sawtooth(double seconds, double period) {
  return 100 + 400 * std::fmod(seconds, period) / period;
}

TEST(Growth, ARampIsFlaggedWithItsRateAfterOneWindow) {
  const Looks looks(2, [](double seconds) { return 100 + seconds / 8; });
  ASSERT_TRUE(looks.last.rising);
  EXPECT_NEAR(looks.last.bytes_per_second, kMiB / 8.0, 100);
  EXPECT_NEAR(*looks.flagged_seconds.begin(), kWindowSeconds, kWindowSeconds / 8);
}

TEST(Growth, TheRateLeavesStartUpOut) {
  const auto start_up = [](double seconds) { return 25 * std::min(seconds, 20.0); };
  for (const double windows : {0.02, 0.1, 0.2, 0.5, 1.0, 1.2}) {
    EXPECT_EQ(Looks(windows, start_up).last.bytes_per_second, 0) << windows;
  }
  for (const double windows : {0.1, 0.2, 0.5, 1.0, 1.2}) {
    const Looks leak(windows, [&](double seconds) { return start_up(seconds) + seconds / 8; });
    EXPECT_NEAR(leak.last.bytes_per_second, kMiB / 8.0, 100) << windows;
  }
  const Looks slow(20, [&](double seconds) { return start_up(seconds) + seconds / 100; });
  EXPECT_TRUE(slow.last.rising);
  EXPECT_NEAR(slow.last.bytes_per_second, kMiB / 100.0, kMiB / 2000.0);
}

TEST(Growth, ASlowLeakShowsUnderALargeSawtooth) {
  const Looks looks(60, [](double seconds) { return sawtooth(seconds, 47) + seconds / 100; });
  EXPECT_TRUE(looks.last.rising);
  EXPECT_NEAR(looks.last.bytes_per_second, kMiB / 100.0, kMiB / 500.0);
}

TEST(Growth, AStepAndAPlateauAreNotFlagged) {
  const Looks step(70, [](double seconds) { return seconds < 5000 ? 100.0 : 900.0; });
  EXPECT_TRUE(step.flagged_seconds.empty());
  const Looks plateau(3, [](double seconds) { return 100 + std::min(seconds, 200.0); });
  EXPECT_TRUE(plateau.flagged_seconds.empty());
}

TEST(Growth, ALeakBelowAnEarlierSpikeIsFlaggedWithinTwoWindows) {
  constexpr double kLeakBegins = 10'000;
  for (const double spike_seconds : {30, 400, 3000}) {
    const Looks looks(20, [spike_seconds](double seconds) {
      const bool in_spike = seconds > 2000 && seconds < 2000 + spike_seconds;
      return in_spike ? 8000 : 100 + std::max(0.0, seconds - kLeakBegins) / 8;
    });
    ASSERT_TRUE(looks.last.rising) << "after a spike of " << spike_seconds << " s";
    EXPECT_GT(*looks.flagged_seconds.begin(), kLeakBegins);
    EXPECT_LT(*looks.flagged_seconds.begin(), kLeakBegins + 2 * kWindowSeconds);
  }
}

TEST(Growth, ALeakBelowEarlierRampsIsFlaggedOnceItOutlastsThem) {
  constexpr double kPeriod = 2500;
  const Looks looks(30, [](double seconds) {
    return seconds < 3 * kPeriod ? 10 * sawtooth(seconds, kPeriod) : 1000 + seconds / 10;
  });
  EXPECT_TRUE(looks.last.rising);
  EXPECT_GT(*looks.flagged_seconds.upper_bound(kPeriod + kWindowSeconds), 4 * kPeriod);
}

TEST(Growth, ANoisySawtoothOnTopOfAWarmUpIsNotFlagged) {
  constexpr double kWarmUp = 1500;
  std::mt19937_64 random(9);
  for (const double period : {300, 700, 1300, 2500, 7000, 20'000}) {
    for (const uint64_t noise : {1, 10, 40}) {
      const Looks looks(200, [&](double seconds) {
        return 2 * std::min(seconds, kWarmUp) + sawtooth(std::max(0.0, seconds - kWarmUp), period) +
               static_cast<double>(random() % noise);
      });
      EXPECT_EQ(std::distance(looks.flagged_seconds.upper_bound(kWarmUp + period + kWindowSeconds),
                              looks.flagged_seconds.end()),
                0)
          << "with a period of " << period << " s and " << noise << " MiB of noise";
    }
  }
}

// Until it has fallen once, a sawtooth is a ramp to any observer.
TEST(Growth, ASteadySawtoothIsNotFlagged) {
  for (const double period : {3, 10, 20, 47, 150, 300, 599, 610, 700, 1300, 2500, 7000}) {
    const Looks looks(130, [period](double seconds) { return sawtooth(seconds, period); });
    EXPECT_EQ(std::distance(looks.flagged_seconds.upper_bound(period + kWindowSeconds),
                            looks.flagged_seconds.end()),
              0)
        << "with a period of " << period << " s";
  }
}

}  // namespace
}  // namespace alloctrace::model

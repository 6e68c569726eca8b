// Sampled figures against the program's own, over many processes that each draw their own samples.
// Every bound is passed by chance less than once in a million. For 20 times as many trials:
//   sudo ALLOCTRACE_FULL_SIZE=1 build/tests/sampler_tests --gtest_filter='*Estimates*'
#include <fmt/core.h>

#include <cmath>
#include <cstdlib>
#include <map>
#include <tuple>

#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

constexpr int kTrialsInARun = 500;

int runs() { return std::getenv("ALLOCTRACE_FULL_SIZE") != nullptr ? 20 : 1; }

// Whether the 95% interval around a report's figures holds the truth.
bool bar_covers(const nlohmann::json& figures, double truth) {
  return std::abs(figures.at("bytes").get<double>() - truth) <=
         1.96 * figures.at("standard_error_bytes").get<double>();
}

struct Tally {
  double estimated = 0;
  double truth = 0;
  int covered = 0;
};

class Estimates : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(Estimates, AreUnbiasedAndTheirErrorBarsHold) {
  REQUIRE_ROOT();
  const auto& [source, pattern] = GetParam();
  Words flags{"--sample-bytes", "512"};
  if (source == "sampler") flags.emplace_back("--sampler");
  std::map<std::string, Tally> views;
  std::map<std::string, Tally> sites;
  for (int i = 0; i < runs(); ++i) {
    const Traced traced =
        trace_run({fixture("c_only"), "trials", pattern, std::to_string(kTrialsInARun)}, flags);
    expect_nothing_lost(traced);
    ASSERT_EQ(traced.recording.processes_size(), kTrialsInARun + 1);
    for (const std::string site : {"small", "large"}) {
      sites[site].estimated += traced.stacks().through(site + "_site").sum("allocated").bytes;
      sites[site].truth += traced.printed(site) * kTrialsInARun;
    }
    proto::Recording one = traced.recording;
    for (int trial = 1; trial <= kTrialsInARun; ++trial) {
      one.clear_processes();
      *one.add_processes() = traced.recording.processes(trial);
      ASSERT_EQ(one.processes(0).has_sampler(), source == "sampler");
      const nlohmann::json report = nlohmann::json::parse(
          report::render(one, {.format = report::Format::kJson, .top = 1}).value());
      for (const std::string view : {"live", "allocated"}) {
        const auto truth = static_cast<double>(traced.printed(view));
        views[view].estimated += Selection(one).sum(view).bytes;
        views[view].truth += truth;
        views[view].covered += bar_covers(report.at("totals").at(view), truth) ? 1 : 0;
      }
    }
  }

  const double trials = runs() * kTrialsInARun;
  for (const auto& [view, tally] : views) {
    fmt::print("{}: mean {:.4f} of exact; {:.1f}% of {} error bars cover it\n", view,
               tally.estimated / tally.truth, 100 * tally.covered / trials, trials);
    EXPECT_NEAR(tally.estimated / tally.truth, 1, 0.01) << view;
    // The normal curve is itself a little off for some hundreds of samples, and a count of misses
    // has its long tail on the side of more.
    const double deviation = std::sqrt(0.95 * 0.05 / trials);
    EXPECT_GT(tally.covered / trials, 0.947 - 5.5 * deviation) << view;
    EXPECT_LT(tally.covered / trials, 0.953 + 4.2 * deviation) << view;
  }
  for (const auto& [site, tally] : sites) {
    fmt::print("{} blocks: mean {:.4f} of exact\n", site, tally.estimated / tally.truth);
    // A sample stands for about one interval, or its own size.
    EXPECT_NEAR(tally.estimated / tally.truth, 1,
                std::max(0.01, 5.5 * std::sqrt(512 / tally.truth)))
        << site;
  }
}

INSTANTIATE_TEST_SUITE_P(Of, Estimates,
                         ::testing::Combine(::testing::Values("probes", "sampler"),
                                            ::testing::Values("mixed", "periodic")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param);
                         });

TEST(TinyEstimates, HoldWhereOneBlockInAHundredIsSampled) {
  REQUIRE_ROOT();
  expect_ledger(trace_run({fixture("c_only"), "tiny_blocks", "28000000"},
                          {"--sampler", "--sample-bytes", "800"}));
}

}  // namespace
}  // namespace alloctrace::testing

// The profile of a host with far more stacks than Pyroscope takes.
#include <random>

#include "daemon/metrics/live_profile.h"
#include "tests/daemon/metrics/scraped.h"

namespace alloctrace::testing {
namespace {

struct HostShape {
  size_t services, stacks, depth;
};
void PrintTo(const HostShape& shape, std::ostream* out) {
  *out << shape.services << "_services_" << shape.depth << "_deep";
}

class LargeHost : public ::testing::TestWithParam<HostShape> {
 protected:
  LargeHost() {
    const auto [services, stacks, depth] = GetParam();
    std::vector<daemon::StackRef> functions;
    for (size_t i = 0; i < stacks; ++i)
      functions.push_back(daemon::marker_stack(fmt::format("some::namespace::function_{:040}", i)));
    for (size_t i = 0; i < services; ++i)
      set_.processes.emplace_back().facts.labels = {fmt::format("service-{}", i), "process"};
    for (size_t i = 0; i < stacks; ++i) {
      daemon::NamedStack stack = *functions[i];
      while (stack.frames.size() < depth)
        stack.frames.push_back(functions[random_() % 2000]->frames[0]);
      set_.processes[i % services].stacks.push_back(
          {std::make_shared<daemon::NamedStack>(std::move(stack))});
    }
  }

  // Each stack allocates and keeps a block, and a few of those are large. Returns their bytes.
  int64_t work() {
    int64_t sum = 0;
    ++set_.taken_ns;
    set_.cumulative.clear();
    for (auto& process : set_.processes) {
      for (daemon::StackFigures& figures : process.stacks) {
        const uint64_t bytes = random_() % 100 == 0 ? 1'000'000 : 1 + random_() % 100;
        figures.allocated += figures.live = {bytes, 1};
        figures.resident_bytes = bytes;
        sum += static_cast<int64_t>(bytes);
      }
      set_.cumulative.push_back({process.facts.labels, process.stacks});
    }
    return sum;
  }

  Pprof scrape(daemon::ProfileKind kind, const daemon::Selection& selection = {}) {
    return Pprof(
        Reply{200, "",
              write_live_profile(kind, selection, set_, nullptr, proto::Effort::kNone, limiter_)
                  .value()});
  }

  static void expect_within_pyroscopes_limits(const Pprof& profile) {
    EXPECT_LE(profile.message.sample_size(), 16'000);
    EXPECT_LE(profile.message.ByteSizeLong(), 2 << 20);
  }

  std::mt19937 random_{1};
  daemon::StackFigureSet set_;
  daemon::ProfileLimiter limiter_;
};

TEST_P(LargeHost, FitsWithAllItsBytesAndItsLargeStacks) {
  const int64_t bytes = work();
  const Pprof all = scrape(daemon::ProfileKind::kResident, {.all_stacks = true});
  const Pprof limited = scrape(daemon::ProfileKind::kResident);
  EXPECT_EQ(all.message.sample_size(), GetParam().stacks);
  expect_within_pyroscopes_limits(limited);
  EXPECT_EQ(limited.sum("")[1], bytes);
  EXPECT_GT(limited.sum("", "[smaller stacks]")[1], 0);
  EXPECT_LT(limited.sum("", "[smaller stacks]")[1], 100 * GetParam().stacks);
}

// Alloy remembers each sample's last total, and sends the difference.
TEST_P(LargeHost, GivesAScraperEachAllocatedByteOnce) {
  std::map<std::string, int64_t> last;
  for (int round = 0; round < 3; ++round) {
    const int64_t bytes = work();
    const Pprof profile = scrape(daemon::ProfileKind::kAllocs);
    expect_within_pyroscopes_limits(profile);
    EXPECT_EQ(profile.sum("")[3], bytes);
    int64_t sent = 0;
    for (const auto& sample : profile.message.sample()) {
      const auto& innermost = profile.message.location(static_cast<int>(sample.location_id(0) - 1));
      int64_t& total =
          last[fmt::format("{} {}", profile.label(sample, "service"), innermost.address())];
      EXPECT_GE(sample.value(1), total);
      sent += sample.value(1) - std::exchange(total, sample.value(1));
    }
    EXPECT_EQ(sent, bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(With, LargeHost,
                         ::testing::Values(HostShape{50, 20'000, 40}, HostShape{20'000, 20'000, 1}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace alloctrace::testing

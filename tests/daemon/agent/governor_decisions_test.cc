// The governor's decisions, on a fake source.
#include "base/clock.h"
#include "daemon/agent/governor.h"
#include "engine/trace_config_merger.h"
#include "tests/engine/faked_engine.h"
#include "tests/support/eventually.h"

namespace alloctrace::testing {
namespace {

class GovernorDecisions : public FakedEngine {
 protected:
  static constexpr uint64_t kHitNs = 2000;

  void start_governor() {
    governor_ = daemon::Governor::start(*engine_, policy_, [] { return kHitNs; }).value();
  }

  pid_t add_process(uint64_t born_ns = 0, daemon::Treatment treatment = daemon::Treatment::kAuto) {
    const pid_t pid = start_process();
    const auto process = static_cast<uint32_t>(pid);
    EXPECT_TRUE(source_->follow(pid, engine::InheritMode::kNone));
    governor_->add_process(process, engine_->configs().start_for_agent(process).value(), born_ns,
                           {treatment, policy_.budget, 4096});
    return pid;
  }

  bool after_passes(const std::function<bool()>& condition) {
    return eventually([&] {
      governor_->pass(policy_);
      return condition();
    });
  }

  daemon::Policy policy_{.probe_after = std::chrono::seconds(1),
                         .retry_after = std::chrono::hours(1)};
  std::unique_ptr<daemon::Governor> governor_;
};

TEST_F(GovernorDecisions, ProbesOnlyProcessesThatAreOldEnoughAndWanted) {
  start_governor();
  const pid_t young = add_process(monotonic_ns() + 600'000'000'000);
  const pid_t unwanted = add_process(0, daemon::Treatment::kPages);
  const pid_t old = add_process();
  governor_->pass(policy_);
  EXPECT_TRUE(source_->has_probes(old));
  EXPECT_FALSE(source_->has_probes(young));
  EXPECT_FALSE(source_->has_probes(unwanted));
  // 1% of a second, in hits.
  EXPECT_EQ(source_->find_process(old)->settings.hit_allowance, 10'000'000 / kHitNs);
}

TEST_F(GovernorDecisions, DetachesOnAnAlarmAndWaitsBeforeItTriesAgain) {
  start_governor();
  const pid_t pid = add_process();
  governor_->pass(policy_);
  ASSERT_TRUE(source_->has_probes(pid));
  source_->raise_alarm(pid);
  EXPECT_FALSE(source_->has_probes(pid));
  const pid_t next = add_process();
  ASSERT_TRUE(after_passes([&] { return source_->has_probes(next); }));
  EXPECT_FALSE(source_->has_probes(pid));
  proto::AgentStatus status;
  governor_->describe(status);
  EXPECT_EQ(status.sheds(), 1U);
  EXPECT_EQ(status.probed_processes(), 1U);
}

TEST_F(GovernorDecisions, DetachesTheMostExpensiveProcessForTheHostsBudget) {
  start_governor();
  const pid_t cheap = add_process();
  const pid_t expensive = add_process();
  governor_->pass(policy_);
  source_->add_hits(cheap, 100);
  source_->add_hits(expensive, 100'000'000);
  EXPECT_TRUE(after_passes([&] { return !source_->has_probes(expensive); }));
  EXPECT_TRUE(source_->has_probes(cheap));
}

TEST_F(GovernorDecisions, PlacesNoProbesWhereAHoldCouldComeTooLate) {
  source_->reliable_holds = false;
  start_governor();
  const pid_t pid = add_process();
  governor_->pass(policy_);
  EXPECT_FALSE(source_->has_probes(pid));
}

}  // namespace
}  // namespace alloctrace::testing

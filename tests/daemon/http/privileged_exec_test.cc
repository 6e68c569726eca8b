// These drive the engine, since the daemon would end a user's capture before it could be looked at.
#include <gmock/gmock.h>

#include "daemon/agent/agent.h"
#include "daemon/agent/policy.h"
#include "engine/engine.h"
#include "sources/ebpf/ebpf_source.h"
#include "tests/daemon/http/harness.h"
#include "tests/support/requirements.h"
#include "tests/support/setgid_copy.h"

namespace alloctrace::testing {
namespace {

class AfterASetgidExec : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_ROOT();
    engine_ = ebpf::create_engine({.always_on = true}).value();
    const daemon::Policy pages_only{.treatment = daemon::Treatment::kPages};
    agent_ = daemon::Agent::start(*engine_, {.pid = target_.pid()}, pages_only).value();
  }

  // Has the new program make three allocations, and returns how many were seen. It is static, so
  // its allocator is in a file that had no probes before.
  uint64_t allocations_seen(bool within_budget) {
    const auto capture =
        engine_->start({.pid = target_.pid(), .within_budget = within_budget}).value();
    const size_t said_before = target_.child().out().size();
    target_.order("exec " + setgid_copy(STATIC_ON_DEMAND_PROGRAM, folder_));
    EXPECT_TRUE(eventually([&] { return target_.child().out().size() > said_before; }));
    EXPECT_TRUE(eventually([&] {
      const proto::Recording recording = capture->read();
      if (recording.processes_size() != 2 || recording.processes(1).allocators().empty())
        return false;
      allocator_ = recording.processes(1).allocators(0);
      return true;
    }));
    const uint64_t before = totals_of(capture->read()).allocations;
    target_.allocate(3, 0, 100);
    return totals_of(capture->read()).allocations - before;
  }

  ScratchDir folder_;
  Target target_;
  std::unique_ptr<engine::Engine> engine_;
  std::unique_ptr<daemon::Agent> agent_;
  proto::Allocator allocator_;
};

TEST_F(AfterASetgidExec, RootsCaptureHasProbes) {
  EXPECT_EQ(allocations_seen(false), 3);
  EXPECT_TRUE(allocator_.covered());
}

TEST_F(AfterASetgidExec, AnOrdinaryUsersCaptureHasNone) {
  EXPECT_EQ(allocations_seen(true), 0);
  EXPECT_THAT(allocator_.problem(), ::testing::HasSubstr("only root"));
}

}  // namespace
}  // namespace alloctrace::testing

// Who gets allocator probes, who loses them, and what is said of the heap meanwhile.
#include "tests/daemon/agent/drill.h"
#include "tests/daemon/agent/patches.h"

namespace alloctrace::testing {
namespace {

// Blocks of a mebibyte are then as good as always sampled.
const std::string kFineSamples = kEagerProbes + "sample_bytes = '32K'\n";
const std::string kSmallBudget = kFineSamples + "budget = '2%'\nhost_budget = '1000%'\n";
const std::string kNoRetry = "retry_after = '1h'\n";

bool churn_until_shed(const Daemon& daemon, Drill& drill) {
  const uint64_t sheds = daemon.status().agent().sheds();
  return eventually([&] {
    drill.order("churn", 50'000);
    return daemon.status().agent().sheds() > sheds;
  });
}

uint64_t kept_bytes(const Traced& traced) {
  return traced.stacks().through("keep").through("main").complete().sum("live").bytes;
}

TEST(QuickGovernor, ProbesAQuietProcessAndDetachesWhenItTurnsHot) {
  REQUIRE_ROOT();
  Drill drill;
  // Under emulation on a busy host, even the 40 hits of the quiet part can come near 2%.
  const Daemon daemon(drill.pid(),
                      kFineSamples + kNoRetry + "budget = '10%'\nhost_budget = '1000%'\n");
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  EXPECT_GT(patched_bytes(drill.pid()), 0);
  drill.order("keep", 20);

  const Traced quiet = dump_of(daemon, drill.pid());
  EXPECT_EQ(quiet.recording.processes(0).heap_window().state(), HeapWindow::STATE_CURRENT);
  EXPECT_THAT(kept_bytes(quiet), is_near(20 * kMib, 1)) << quiet.stacks().describe();
  EXPECT_THAT(daemon.processes()[drill.pid()].live_heap_bytes(), is_near(20 * kMib, 2));
  const proto::AgentStatus status = daemon.status().agent();
  EXPECT_EQ(status.probed_processes(), 1);
  EXPECT_EQ(status.sheds(), 0);
  EXPECT_GT(status.probe_hit_ns(), 0);

  ASSERT_TRUE(churn_until_shed(daemon, drill));
  EXPECT_TRUE(is_unpatched_soon(drill.pid()));
  drill.order("keep", 20);
  const uint64_t filled = drill.order("fill", 32);

  const WatchedProcess row = daemon.await_watched(drill.pid());
  EXPECT_THAT(row.reason(), HasSubstr("budget of 10%"));
  EXPECT_FALSE(row.has_live_heap_bytes());
  EXPECT_THAT(row.dated_heap_bytes(), is_near(20 * kMib, 2));
  EXPECT_THAT(daemon.cli({"ps"}).out, HasSubstr(" ago"));
  EXPECT_EQ(daemon.status().agent().probed_processes(), 0);

  const Traced stale = dump_of(daemon, drill.pid());
  const proto::Process& process = stale.recording.processes(0);
  EXPECT_EQ(process.heap_window().state(), HeapWindow::STATE_DATED);
  EXPECT_LT(process.heap_window().end_ns(), process.end_ns());
  EXPECT_THAT(json_figure(stale, "/totals/live/bytes"), is_near(20 * kMib, 2));
  EXPECT_THAT(resident_bytes(stale.stacks().through("fill")), is_near(filled));
}

TEST(Governor, RetriesAfterAWaitWithAFreshHeap) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid(), kSmallBudget + "retry_after = '1s'\n");
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  drill.order("keep", 20);
  const uint64_t before_shed_ns = dump_of(daemon, drill.pid()).recording.duration_ns();
  ASSERT_TRUE(churn_until_shed(daemon, drill));

  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  drill.order("keep", 8);
  const Traced dump = dump_of(daemon, drill.pid());
  EXPECT_GE(dump.recording.processes(0).heap_window().start_ns(), before_shed_ns + 1'000'000'000);
  // The earlier blocks may have been freed while the probes were out.
  EXPECT_THAT(kept_bytes(dump), is_near(8 * kMib, 1));
  EXPECT_TRUE(churn_until_shed(daemon, drill)) << "the budget holds the second time too";
}

TEST(Governor, DetachesTheMostExpensiveProcessForTheHostsBudget) {
  REQUIRE_ROOT();
  Drill hot, quiet;
  const Daemon daemon(getpid(), kFineSamples + kNoRetry +
                                    "treatment = 'pages'\nbudget = '1000%'\nhost_budget = '3%'\n"
                                    "[[rule]]\nexecutable = 'drill'\ntreatment = 'auto'\n");
  daemon.await_watched(hot.pid(), WatchedProcess::SOURCE_PROBES);
  daemon.await_watched(quiet.pid(), WatchedProcess::SOURCE_PROBES);
  ASSERT_TRUE(churn_until_shed(daemon, hot));

  EXPECT_THAT(daemon.await_watched(hot.pid()).reason(), HasSubstr("host's budget of 3%"));
  EXPECT_TRUE(is_unpatched_soon(hot.pid()));
  quiet.order("keep", 8);
  EXPECT_THAT(kept_bytes(dump_of(daemon, quiet.pid())), is_near(8 * kMib, 1));
  EXPECT_EQ(daemon.processes()[quiet.pid()].source(), WatchedProcess::SOURCE_PROBES);
}

TEST(Governor, ObeysRulesAsTheyAreReloaded) {
  REQUIRE_ROOT();
  const auto treating = [](const char* treatment) {
    return kSmallBudget +
           fmt::format("[[rule]]\nexecutable = 'drill'\ntreatment = '{}'\n", treatment);
  };
  Drill drill;
  Daemon daemon(drill.pid(), treating("ignore"));
  EXPECT_THAT(daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_NONE).reason(),
              HasSubstr("rule 1"));
  const uint64_t events = daemon.status().events();
  drill.order("scatter", 100);
  EXPECT_EQ(daemon.status().events(), events);
  const Outcome refused = daemon.cli({"dump", "--pid", std::to_string(drill.pid())});
  EXPECT_NE(refused.status, 0);
  EXPECT_THAT(refused.err, HasSubstr("ignores"));

  daemon.reload(treating("auto"));
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  drill.order("keep", 20);
  EXPECT_THAT(kept_bytes(dump_of(daemon, drill.pid())), is_near(20 * kMib, 1));

  daemon.reload(treating("pages"));
  EXPECT_FALSE(daemon.await_watched(drill.pid()).has_live_heap_bytes());
  EXPECT_TRUE(is_unpatched_soon(drill.pid()));
  const uint64_t filled = drill.order("fill", 32);
  EXPECT_THAT(resident_bytes(dump_of(daemon, drill.pid()).stacks().through("fill")),
              is_near(filled));

  daemon.reload(treating("auto"));
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  daemon.reload(treating("ignore"));
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_NONE);
  EXPECT_TRUE(is_unpatched_soon(drill.pid()));
}

TEST(Governor, AndACaptureDisturbNeither) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid(), kSmallBudget + kNoRetry);
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  drill.order("keep", 10);
  uint64_t kept = 10 * kMib;

  for (const Words& flags :
       {kWithProbes, kWithProbes + Words{"--no-daemon"}, Words{}, Words{"--no-daemon"}}) {
    SCOPED_TRACE(::testing::PrintToString(flags));
    const Traced captured = capture_during(daemon, drill.pid(), flags, [&] {
      drill.order("keep", 10);
      drill.order("churn", 20);
    });
    expect_nothing_lost(captured);
    EXPECT_EQ(kept_bytes(captured), 10 * kMib);
    EXPECT_EQ(captured.stacks().through("churn").sum("allocated").count, 20);

    drill.order("keep", 10);
    kept += 20 * kMib;
    const Traced dump = dump_of(daemon, drill.pid());
    EXPECT_EQ(dump.recording.processes(0).heap_window().state(), HeapWindow::STATE_CURRENT);
    EXPECT_THAT(kept_bytes(dump), is_near(kept, 1));
  }
  EXPECT_TRUE(churn_until_shed(daemon, drill)) << "the budget holds again after a capture";
  EXPECT_TRUE(is_unpatched_soon(drill.pid()));
}

TEST(Governor, DoesNotCutShortACaptureOfAHotProcess) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid(), kSmallBudget + kNoRetry);
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  const Traced captured =
      capture_during(daemon, drill.pid(), kWithProbes, [&] { drill.order("churn", 30'000); });
  expect_nothing_lost(captured);
  EXPECT_EQ(captured.stacks().through("churn").sum("allocated").count, 30'000);
  EXPECT_EQ(captured.stacks().through("churn").sum("live").count, 0);
}

}  // namespace
}  // namespace alloctrace::testing

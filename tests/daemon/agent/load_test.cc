// Under load the agent stays within its bounds, and says what it does not know.
#include "tests/daemon/agent/drill.h"

namespace alloctrace::testing {
namespace {

TEST(Load, ALeakIsNamedAfter200000ShortLivedStacks) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid(), kUnboundedProbes + "sample_bytes = 16\n");
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  const uint64_t events = daemon.status().events();
  for (int batch = 0; batch < 20; ++batch) {
    drill.order("wander", 10'000);
    daemon.processes();  // answers when the agent has caught up
  }
  drill.order("keep", 20);

  const Traced dump = dump_of(daemon, drill.pid());
  expect_nothing_lost(dump);
  EXPECT_GE(daemon.status().events() - events, 400'000);
  EXPECT_EQ(daemon.status().agent().sheds(), 0);
  EXPECT_THAT(dump.stacks().through("keep").complete().sum("live").bytes, is_near(20 * kMib, 1));
  EXPECT_THAT(dump.stacks().sum("live").bytes, is_near(20 * kMib, 1));
  EXPECT_LT(dump.recording.stacks_size(), 21'000);
}

TEST(Load, TheMemoryCapHoldsAndEvictionsAreCounted) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid(), kPagesOnly + "memory_cap = '1M'\nprobe_after = '100ms'\n");
  const uint64_t forgotten = drill.order("fill", 32);
  const Traced before = dump_of(daemon, drill.pid());
  EXPECT_EQ(daemon.status().agent().evictions(), 0);

  // In small steps, so that little is left after the eviction and no second one follows.
  ASSERT_TRUE(eventually([&] {
    const proto::AgentStatus status = daemon.status().agent();
    if (status.evictions() > 0) return true;
    if (status.model_bytes() <= kMib) drill.order("scatter", 500);
    return false;
  }));
  EXPECT_LT(daemon.status().agent().model_bytes(), kMib);

  const uint64_t filled = drill.order("populate", 32);
  const Traced after = dump_of(daemon, drill.pid());
  EXPECT_GT(after.recording.processes(0).start_ns(), before.recording.duration_ns());
  EXPECT_THAT(resident_bytes(after.stacks().through("populate").complete()), is_near(filled));
  EXPECT_THAT(memory_figure(after, "unexplained_bytes"), is_near(forgotten));
}

TEST(Load, ALargeProgramThatRuns500TimesIsParsedOnce) {
  REQUIRE_ROOT();
  Child shell({"/bin/sh"});
  const Daemon daemon(shell.pid());
  const uint64_t at_start = daemon.status().files_parsed();
  shell.send(R"sh(/usr/bin/python3 -I -c '
print(open("/proc/self/maps").read().count(" r-xp "), "files")'
)sh");
  ASSERT_TRUE(shell.await("files"));
  const uint64_t files = std::stoull(shell.out());
  const uint64_t events = daemon.status().events();

  shell.send(
      "i=0; while [ $i -lt 500 ] && /usr/bin/python3 -V >/dev/null; do\n"
      "  i=$((i + 1)); echo $i runs\n"
      "done\n");
  for (int runs = 100; runs <= 500; runs += 100) {
    ASSERT_TRUE(shell.await(fmt::format("{} runs", runs))) << shell.err();
  }
  EXPECT_TRUE(eventually([&] { return daemon.status().agent().watched_processes() == 1; }));
  const proto::DaemonStatus status = daemon.status();
  EXPECT_GT(status.events() - events, 500 * files);
  EXPECT_GT(status.files_parsed(), at_start);
  EXPECT_LE(status.files_parsed(), at_start + files);
  EXPECT_EQ(status.lost_processes(), 0);
}

TEST(Load, FragmentationShowsAsAGapBetweenLiveAndResident) {
  REQUIRE_ROOT();
  constexpr uint64_t kLive = uint64_t{100'000 / 64 + 1} * 4096;
  Drill drill;
  const Daemon daemon(drill.pid(), kUnboundedProbes + "sample_bytes = '8K'\n");
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  drill.order("fragment", 100'000);

  const uint64_t resident = status_bytes(drill.pid(), "RssAnon");
  const Traced dump = dump_of(daemon, drill.pid());
  EXPECT_THAT(memory_figure(dump, "live_bytes"), is_near(kLive, 20));  // six deviations
  EXPECT_THAT(memory_figure(dump, "explained_bytes"), is_near(resident));
  EXPECT_THAT(memory_figure(dump, "gap_bytes"), is_near(resident - kLive));
}

TEST(Load, ReservedAndResidentAreApartFor192Threads) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid());
  const uint64_t size_at_start = status_bytes(drill.pid(), "VmSize");
  drill.order("start_threads", 192);

  const uint64_t reserved = status_bytes(drill.pid(), "VmSize") - size_at_start;
  const Traced dump = dump_of(daemon, drill.pid());
  EXPECT_THAT(memory_figure(dump, "reserved_bytes"), is_near(reserved, 5));
  EXPECT_THAT(dump.stacks().sum("mapped").bytes, is_near(reserved, 1));
  EXPECT_THAT(dump.stacks().through("start_threads").sum("mapped").bytes,
              is_near(kMib * 8 * 192, 1));
  EXPECT_LT(memory_figure(dump, "explained_bytes"),
            status_bytes(drill.pid(), "RssAnon") + 16 * kMib);
}

TEST(Load, WhatLeakedBeforeTheWindowIsStatedAsUnexplained) {
  REQUIRE_ROOT();
  Drill drill;
  const uint64_t earlier = drill.order("use_huge_pages", 1024);
  const Daemon daemon(drill.pid());
  const uint64_t later = drill.order("fill", 64);

  const Traced dumped = dump_of(daemon, drill.pid());
  EXPECT_THAT(unwrapped(dumped.text_report()), HasSubstr("when the agent found the process"));
  EXPECT_THAT(json_figure(dumped, "/coverage/earlier_anonymous_bytes"), is_near(earlier, 5));
  EXPECT_THAT(memory_figure(dumped, "unexplained_bytes"), is_near(earlier, 5));
  EXPECT_THAT(memory_figure(dumped, "explained_bytes"), is_near(later));

  const Traced captured = capture_during(daemon, drill.pid(), {}, [&] { drill.order("keep", 1); });
  EXPECT_THAT(captured.text_report(), HasSubstr("Window"));
  EXPECT_THAT(json_figure(captured, "/coverage/earlier_anonymous_bytes"),
              is_near(earlier + later, 5));
}

}  // namespace
}  // namespace alloctrace::testing

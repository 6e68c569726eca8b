// The pages source, and the growth that is found in it.
#include "tests/daemon/agent/drill.h"

namespace alloctrace::testing {
namespace {

// Orders a step that maps 64 MiB, and compares its stacks with the kernel's page table.
void expect_step(const Daemon& daemon, Drill& drill, const char* step, uint64_t resident_mib,
                 uint64_t mapped_mib) {
  SCOPED_TRACE(step);
  const uint64_t truth = drill.order(step, 64);
  ASSERT_EQ(truth, resident_mib * kMib) << "the kernel did not do what the test expects of it";
  const Traced dump = dump_of(daemon, drill.pid());
  const Selection stacks = dump.stacks().through(step).through("main").complete();
  EXPECT_NEAR(static_cast<double>(resident_bytes(stacks)), static_cast<double>(truth), 3 * kMib)
      << dump.stacks().describe();
  EXPECT_EQ(stacks.sum("mapped").bytes, mapped_mib * kMib) << dump.stacks().describe();
  expect_nothing_lost(dump);
}

void expect_mapping_calls_followed(const Daemon& daemon, Drill& drill) {
  expect_step(daemon, drill, "unmap_middle_half", 32, 32);
  expect_step(daemon, drill, "discard_half", 32, 64);
  expect_step(daemon, drill, "remap_elsewhere", 32, 64);
  expect_step(daemon, drill, "remap_in_place", 32, 64);
  expect_step(daemon, drill, "populate", 64, 64);

  constexpr uint64_t kBeyondTheAddressSpace = uint64_t{1} << 40;
  drill.order("ask_too_much", kBeyondTheAddressSpace);
  const Traced dump = dump_of(daemon, drill.pid());
  const Sum failed = dump.stacks().through("ask_too_much").complete().sum("failed");
  EXPECT_EQ(failed.bytes, kBeyondTheAddressSpace * kMib);
  EXPECT_EQ(failed.count, 1);
}

TEST(QuickPages, FollowMappingCallsOfAProcessThatWasAlreadyRunning) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid());
  expect_mapping_calls_followed(daemon, drill);

  drill.order("protect_too_much", 1);
  EXPECT_EQ(dump_of(daemon, drill.pid()).stacks().through("protect_too_much").sum("failed").bytes,
            kMib);
}

TEST(Pages, FollowMappingCallsThroughLibc) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid(), kPagesOnly + "[engine]\nmapping_source = 'libc'\n");
  EXPECT_EQ(daemon.status().agent().mapping_hook(), "libc");
  expect_mapping_calls_followed(daemon, drill);
  EXPECT_EQ(dump_of(daemon, drill.pid()).recording.mapping_source(),
            proto::Recording::MAPPING_SOURCE_LIBC);

  drill.order("hand_to_child");
  expect_step(daemon, drill, "fill", 64, 64);
}

TEST(QuickPages, FollowEveryKindOfFaultInANewProgram) {
  REQUIRE_ROOT();
  const Daemon daemon;
  Drill drill;
  expect_step(daemon, drill, "use_huge_pages", 64, 64);
  expect_step(daemon, drill, "read_into_fresh", 64, 64);
  expect_step(daemon, drill, "lock_all", 64, 64);
  expect_step(daemon, drill, "only_read", 0, 64);
}

TEST(Pages, AreWithinATenthForEachLargeStackAndGoToTheFirstTouch) {
  REQUIRE_ROOT();
  const Daemon daemon;
  Drill drill;
  const std::map<std::string, uint64_t> truths{
      {"fill", drill.order("fill", 210)},
      // A quarter of 8,192 sampled pages, of which a tenth is 5.2 deviations.
      {"touch_every_fourth", drill.order("touch_every_fourth", 2048)},
      {"only_map", drill.order("only_map", 512)},
      {"touch_again", drill.order("touch_again", 210)}};

  const Traced dump = dump_of(daemon, drill.pid());
  for (const auto& [step, truth] : truths) {
    EXPECT_THAT(resident_bytes(dump.stacks().through(step).through("main").complete()),
                is_near(truth))
        << step << dump.stacks().describe();
  }
  EXPECT_EQ(dump.stacks().through("only_map").sum("mapped").bytes, 512 * kMib);
  EXPECT_EQ(dump.recording.processes(0).heap_window().state(), HeapWindow::STATE_NEVER);

  const WatchedProcess row = daemon.await_watched(drill.pid());
  EXPECT_THAT(row.resident_bytes(), is_near(status_bytes(drill.pid(), "VmRSS"), 1));
  EXPECT_THAT(row.mapped_bytes(), is_near(status_bytes(drill.pid(), "VmSize"), 2));
  EXPECT_FALSE(row.has_live_heap_bytes());
}

TEST(QuickPages, OfAForkedChildAreItsCopiesAndTheRestIsUnexplained) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid());
  const pid_t parent = drill.pid();
  const uint64_t inherited = drill.order("fill", 96);
  drill.order("hand_to_child");
  const uint64_t copied = drill.order("touch_again", 32);

  const Traced child = dump_of(daemon, drill.pid());
  EXPECT_THAT(resident_bytes(child.stacks().through("touch_again").complete()), is_near(copied));
  EXPECT_THAT(memory_figure(child, "unexplained_bytes"), is_near(inherited - copied));
  EXPECT_THAT(resident_bytes(dump_of(daemon, parent).stacks().through("fill")), is_near(inherited));
}

const std::string kShortGrowthWindow = kPagesOnly + "growth_window = '2s'\ngrowth_bytes = '1M'\n";

// The ballast is the largest stack, and is not growing.
void expect_top_growing_stack(const Words& command, const std::string& function) {
  Drill leaker(command);
  const Daemon daemon(leaker.pid(), kShortGrowthWindow);
  leaker.child().send("\n");
  ASSERT_TRUE(leaker.child().await("ballast held")) << leaker.child().err();
  const uint64_t ballast_ns = dump_of(daemon, leaker.pid()).recording.duration_ns();

  std::optional<Traced> dump;
  ASSERT_TRUE(eventually([&] {
    if (!daemon.processes()[leaker.pid()].rising()) return false;
    dump = dump_of(daemon, leaker.pid());
    const proto::Growth& growth = dump->recording.processes(0).growth();
    return growth.rising() && growth.since_ns() > ballast_ns;
  })) << daemon.processes()[leaker.pid()].ShortDebugString();
  EXPECT_GT(dump->recording.processes(0).growth().bytes_per_second(), 0);

  const Selection stacks = dump->stacks();
  const Selection::Row top = std::ranges::max(
      stacks.rows(), {}, [](const Selection::Row& row) { return row.usage->grown_bytes(); });
  EXPECT_GT(top.usage->grown_bytes(), 0);
  EXPECT_THAT(stacks.functions(top), ::testing::Contains(HasSubstr(function)));
  EXPECT_EQ(top.stack->end(), proto::Stack::END_ROOT);
  EXPECT_THAT(unwrapped(dump->text_report()), HasSubstr("rising by"));
  EXPECT_TRUE(eventually(
      [&] { return unwrapped(daemon.cli({"ps"}).out).find("keeps rising") != std::string::npos; }));
}

TEST(Growth, NamesASlowLeakInCpp) {
  REQUIRE_ROOT();
  expect_top_growing_stack({fixture("drill"), "leaker"}, "leak_slowly");
}

TEST(Growth, NamesASlowLeakInPython) {
  REQUIRE_ROOT();
  expect_top_growing_stack({"/usr/bin/python3", "-I", "-u", "-c", R"(
import time
print("ready")
input()
kept = [b"x" * (64 << 20)]
half = bytearray(48 << 10)
print("ballast held")
while True:
    kept.append(half + half)
    time.sleep(0.01)
)"},
                           "<module>");
}

TEST(Growth, NamesASlowLeakInGo) {
  REQUIRE_ROOT();
  expect_top_growing_stack({fixture("leaker_go")}, "main.leakSlowly");
}

TEST(Growth, LeavesASteadySawtoothUnflagged) {
  REQUIRE_ROOT();
  constexpr uint64_t kTwoWindowsAndMoreNs = 4'500'000'000;
  Drill drill;
  // From before the first look: after a calm, the first teeth are a rise.
  drill.child().send("unanswered saw_for_ever 32\n");
  const Daemon daemon(drill.pid(), kShortGrowthWindow);
  WatchedProcess row;
  ASSERT_TRUE(eventually([&] {
    row = daemon.await_watched(drill.pid());
    return row.rising() || row.watched_ns() >= kTwoWindowsAndMoreNs;
  }));
  ASSERT_FALSE(row.rising()) << row.ShortDebugString();

  EXPECT_TRUE(eventually([&] {
    const proto::Growth growth = dump_of(daemon, drill.pid()).recording.processes(0).growth();
    EXPECT_FALSE(growth.rising());
    if (growth.recent().empty()) return false;
    const auto [low, high] =
        std::ranges::minmax(growth.recent(), {}, &proto::Growth::Point::anonymous_bytes);
    return high.anonymous_bytes() - low.anonymous_bytes() > 16 * kMib;
  })) << "the teeth went unseen";
}

}  // namespace
}  // namespace alloctrace::testing

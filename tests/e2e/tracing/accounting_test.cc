// Every call is counted once, in the right process, on its whole stack.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>

#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {
namespace {

using proto::Recording;
using proto::Stack;

TEST(Heap, CountsEachEntryPointOfGlibcOnce) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"standard_calls"}));
  expect_ledger(traced);
  EXPECT_TRUE(traced.allocator("glibc").value_or(proto::Allocator()).covered());
  EXPECT_EQ(traced.recording.origin(), Recording::ORIGIN_RUN);
  expect_ledger(trace_run(scenario({"whole_pages"})));
}

TEST(Heap, ACaptureCountsTheSame) {
  REQUIRE_ROOT();
  const Traced traced = Capture(scenario({"--wait", "standard_calls"})).finish();
  expect_ledger(traced);
  EXPECT_EQ(traced.recording.origin(), Recording::ORIGIN_CAPTURE);
  EXPECT_EQ(traced.recording.ending(), Recording::ENDING_TARGET_EXITED);
}

TEST(Heap, ThirtyThreadsFreeEachOthersBlocks) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"trading_threads"})));
}

TEST(Heap, ReallocsOldAddressGoesToAnotherThread) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"realloc_race"}), {},
                          {"GLIBC_TUNABLES=glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"}));
}

TEST(Heap, ZeroSizesAndNullPointers) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"zero_sizes"}));
  expect_ledger(traced);
  ASSERT_EQ(traced.recording.processes_size(), 1);
  EXPECT_EQ(traced.recording.processes(0).unmatched_frees(), 0U);
}

TEST(Heap, FreesOfBlocksOlderThanTheCapture) {
  REQUIRE_ROOT();
  const Traced traced = Capture(scenario({"older_blocks"})).finish();
  expect_ledger(traced);
  EXPECT_EQ(traced.stacks().sum("live").bytes, 9000U) << traced.stacks().describe();
  ASSERT_EQ(traced.recording.processes_size(), 1);
  EXPECT_TRUE(traced.recording.processes(0).predates_window());
  EXPECT_EQ(traced.recording.processes(0).unmatched_frees(), 2U);
}

TEST(Heap, SamplingTinyAndHugeBlocksStaysWithinTheStatedError) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"tiny_and_huge"}), {"--sample-bytes", "4096"});
  expect_nothing_lost(traced);
  EXPECT_EQ(traced.recording.sample_bytes(), 4096U);
  const LedgerEntry truth = traced.ledger().at(0);
  const Selection stacks = traced.stacks().through(truth.function);
  double variance = 0;
  for (const Selection::Row& row : stacks.rows()) variance += row.usage->live_variance();

  const auto bytes = static_cast<double>(truth.least_bytes);
  const auto count = static_cast<double>(truth.count);
  EXPECT_NEAR(static_cast<double>(stacks.sum("live").bytes), bytes, 5 * std::sqrt(variance));
  // About 1,200 tiny blocks are sampled: a deviation of 1.4% of the bytes and 3% of the count.
  EXPECT_LT(std::sqrt(variance), 0.02 * bytes);
  EXPECT_NEAR(static_cast<double>(stacks.sum("live").count), count, 0.15 * count);
}

TEST(Views, Peak) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"peak"}));
  expect_ledger(traced);
  ASSERT_EQ(traced.recording.processes_size(), 1);
  uint64_t highest = 0;
  for (const proto::TimelineSpan& span : traced.recording.processes(0).timeline()) {
    highest = std::max(highest, span.max_live_bytes());
  }
  EXPECT_EQ(highest, traced.stacks().sum("peak").bytes);
}

TEST(Views, Temporary) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"temporaries"})));
}

TEST(Views, Spacetime) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"spacetime"})));
}

class Mappings : public ::testing::TestWithParam<const char*> {
 protected:
  static Traced trace(const Words& words) {
    return trace_run(scenario(words), {"--mapping-source", GetParam()});
  }
};

TEST_P(Mappings, AgreeWithProc) {
  REQUIRE_ROOT();
  expect_ledger(trace({"wrapped_mappings"}));
}

TEST_P(Mappings, ThatBypassLibcAreSeenOnlyAsSystemCalls) {
  REQUIRE_ROOT();
  expect_ledger(trace({"unwrapped_mappings", GetParam(), fixture("plugin_a.so")}));
}

TEST_P(Mappings, OfHugePagesAreRoundedUpToThem) {
  REQUIRE_ROOT();
  if (!std::filesystem::exists("/sys/kernel/mm/hugepages/hugepages-2048kB")) {
    GTEST_SKIP() << "the kernel has no hugetlb pages";
  }
  expect_ledger(trace({"huge_mappings"}));
}

TEST_P(Mappings, FollowSystemVSegments) {
  REQUIRE_ROOT();
  expect_ledger(trace({"shared_segments"}));
}

TEST(Mprotect, IsRefusedMemoryByALimitButNotByAHole) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"protections"}), {"--mapping-source", "syscalls"}));
}

// The page tables of a living process would correct any mistake, so this one has ended.
TEST_P(Mappings, GainAndLoseOnlyThePagesThatTheKernelGivesAndTakes) {
  REQUIRE_ROOT();
  const Traced traced = trace({"pages_without_faults"});
  expect_ledger(traced);
  EXPECT_TRUE(traced.recording.processes(0).resident_unconfirmed());
}

TEST_P(Mappings, AndHeapCallsThatFailAreRecordedOnceAndChangeNoTotal) {
  REQUIRE_ROOT();
  const Traced traced = trace({"refusals"});
  expect_ledger(traced);
  ASSERT_EQ(traced.recording.processes_size(), 1);
  const auto& refusals = traced.recording.processes(0).refusals();
  ASSERT_FALSE(refusals.empty());
  EXPECT_EQ(refusals.rbegin()->call(), proto::Refusal::CALL_MMAP);
  EXPECT_EQ(refusals.rbegin()->bytes(), uint64_t{1} << 60);
}

INSTANTIATE_TEST_SUITE_P(Source, Mappings, ::testing::Values("syscalls", "libc"),
                         [](const auto& each) { return std::string(each.param); });

TEST(Stacks, ReachMainThroughAwkwardFrames) {
  REQUIRE_ROOT();
  // A fresh process has its stacks finished by the tracer, a settled one by the kernel.
  for (const Traced& traced : {trace_run(scenario({"awkward_frames"})),
                               Capture(scenario({"--wait", "awkward_frames"})).finish()}) {
    expect_ledger(traced);
    const Selection stacks = traced.stacks().through("awkward_frames");
    EXPECT_EQ(stacks.through("main").rows().size(), stacks.rows().size()) << stacks.describe();
  }
}

TEST(Stacks, AreCompleteBeforeMain) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"constructor"})));
}

TEST(Stacks, AreCompleteDuringAndStraightAfterDlopen) {
  REQUIRE_ROOT();
  const Traced traced =
      trace_run(scenario({"one_plugin", fixture("plugin_a.so")}), {}, {"LEAK_WHILE_LOADING=1"});
  expect_ledger(traced);
  const Selection loading = traced.stacks().through("plugin_constructor");
  EXPECT_EQ(loading.through("main").sum("live").count, 1U) << loading.describe();
}

// The functions on the stack of the scenario "recursion".
Words recursion_stack(int depth, Stack::End expected_end) {
  const Traced traced = trace_run(scenario({"recursion", std::to_string(depth)}));
  expect_ledger(traced, Stacks::kMayBeTruncated);
  const Selection leak = traced.stacks().through("innermost").where([](const Selection::Row& row) {
    return row.usage->live().count() != 0;
  });
  const Selection::Row& row = leak.rows().at(0);
  EXPECT_EQ(row.stack->end(), expected_end) << leak.describe();
  EXPECT_LE(row.stack->frames_size() - row.stack->allocator_frames(), 256U);
  return leak.functions(row);
}

TEST(Stacks, AreCompleteAtADepthOf128) {
  REQUIRE_ROOT();
  const Words functions = recursion_stack(128, Stack::END_ROOT);
  EXPECT_EQ(std::count(functions.begin(), functions.end(), "descend"), 128);
  EXPECT_EQ(std::count(functions.begin(), functions.end(), "main"), 1);
}

TEST(Stacks, KeepTheInnermostFramesPastTheDepthLimit) {
  REQUIRE_ROOT();
  const Words functions = recursion_stack(1000, Stack::END_DEPTH_LIMIT);
  EXPECT_GE(std::count(functions.begin(), functions.end(), "descend"), 250);
  EXPECT_EQ(std::count(functions.begin(), functions.end(), "main"), 0);
}

TEST(Loss, ABurstOfFreesWhileTheTracerIsPausedIsCountedAndFlagged) {
  REQUIRE_ROOT();
  Capture capture(scenario({"--wait", "burst_of_frees"}), {"--buffer-bytes", "1M"});
  capture.target().send("\n");
  ASSERT_TRUE(capture.target().await("filled"));
  ASSERT_TRUE(capture.tracer().pause());
  capture.target().send("\n");
  ASSERT_TRUE(capture.target().await("emptied"));
  capture.tracer().signal(SIGCONT);
  const Traced traced = capture.finish();

  EXPECT_EQ(traced.target.status, 0);
  const uint64_t lost = traced.recording.losses().events();
  EXPECT_GT(lost, 0U);
  ASSERT_EQ(traced.recording.processes_size(), 1);
  EXPECT_EQ(traced.recording.processes(0).lost_events(), lost);
  // Every block was freed, so each that looks live must be explained by a lost event.
  EXPECT_LE(traced.stacks().sum("live").count, lost);
  const std::string report = traced.text_report();
  EXPECT_LT(report.find("lost"), report.rfind("burst_of_frees")) << report;
}

}  // namespace
}  // namespace alloctrace::testing

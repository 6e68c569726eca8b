// liballoctrace.so in front of real allocators, with and without a tracer.
#include <fmt/core.h>

#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

class InFrontOf : public ::testing::TestWithParam<const char*> {};

TEST_P(InFrontOf, CountsEveryCCallOnce) {
  REQUIRE_ROOT();
  expect_from_sampler(trace_run({fixture(GetParam()), "c_calls"}, kEveryBlock));
}

TEST_P(InFrontOf, CountsJemallocsOwnCallsOnce) {
  REQUIRE_ROOT();
  expect_from_sampler(trace_run({fixture(GetParam()), "jemalloc_calls"}, kEveryBlock));
}

TEST_P(InFrontOf, CountsEveryOperatorOnce) {
  REQUIRE_ROOT();
  const Traced traced = trace_run({fixture(GetParam()), "operators"}, kEveryBlock);
  expect_from_sampler(traced);
  EXPECT_THAT(rendered(traced, {.format = report::Format::kFolded}),
              HasSubstr("::aligned_array() 384\n"));  // the sampler's own frames are hidden
}

TEST_P(InFrontOf, LeavesHandlersAndBadAllocAlone) {
  REQUIRE_ROOT();
  // Debian builds mimalloc as C, and its operator new aborts instead of throwing.
  const bool throws = GetParam() != std::string_view("mimalloc");
  expect_from_sampler(
      trace_run({fixture(GetParam()), throws ? "out_of_memory" : "thread_exit"}, kEveryBlock));
}

TEST_P(InFrontOf, ChangesNoBlocksSizeAndNeedsNoTracer) {
  const Words command{fixture(GetParam()), "c_calls"};
  const Outcome sampled = run(command, {}, {kPreload, "ALLOCTRACE_SAMPLE_BYTES=1"});
  EXPECT_EQ(sampled.status, 0) << sampled.err;
  EXPECT_THAT(sampled.err, Not(HasSubstr("liballoctrace")));
  EXPECT_THAT(sampled.out, HasSubstr("shape by_malloc 1"));
  EXPECT_EQ(lines_with(sampled.out, "shape by_malloc"),
            lines_with(run(command).out, "shape by_malloc"));
}

INSTANTIATE_TEST_SUITE_P(Library, InFrontOf,
                         ::testing::Values("glibc", "jemalloc", "tcmalloc", "mimalloc"),
                         [](const auto& test) { return test.param; });

TEST(Library, StartsNoThread) {
  EXPECT_THAT(run({"cat", "/proc/self/status"}, {}, {kPreload}).out, HasSubstr("Threads:\t1\n"));
}

TEST(Library, KeepsTheAllocatorThatIsLinkedAfterIt) {
  const Outcome outcome =
      run({fixture("linked_jemalloc"), "thread_exit"}, {}, {"MALLOC_CONF=stats_print:true"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("jemalloc statistics"));
  EXPECT_THAT(outcome.err, Not(HasSubstr("liballoctrace")));
}

// Its checks make each block exactly as large as was asked, which glibc alone does not.
TEST(Library, LeavesGlibcsDebuggingAllocatorInCharge) {
  const Outcome outcome = run({fixture("c_only"), "c_calls"}, {},
                              {kPreload + ":libc_malloc_debug.so.0", "MALLOC_CHECK_=3"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("shape by_malloc 100\n"));
}

TEST(Library, WorksBeforeItsConstructorAndNeverCallsDlsym) {
  REQUIRE_ROOT();
  const Traced traced = trace_run({fixture("c_only"), "thread_exit"}, kEveryBlock,
                                  {kPreload + ":" + fixture("libsampled_early.so")});
  expect_from_sampler(traced);
  EXPECT_EQ(traced.stacks().through("before_main").sum("live").bytes, 12345)
      << traced.stacks().describe();
}

TEST(Library, DoesNotStopAProgramForMusl) {
  REQUIRE_ROOT();
  expect_ledger(trace_run({fixture("musl"), "thread_exit"}, kEveryBlock), Stacks::kMayBeTruncated);
}

TEST(Library, SurvivesForksAmongBusyThreads) {
  REQUIRE_ROOT();
  expect_from_sampler(trace_run({fixture("c_only"), "busy_forks"}, kEveryBlock));
}

TEST(Library, ServesACppPluginOfACProgram) {
  REQUIRE_ROOT();
  expect_from_sampler(
      trace_run({fixture("c_only"), "load_plugin", fixture("libsampled_plugin.so")}, kEveryBlock));
}

TEST(Library, ThrowsThroughAStaticCppLibrary) {
  const Outcome outcome = run({fixture("static_cxx"), "out_of_memory"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(Library, IsReportedAsSilentWhenLoadedTooLate) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(
      {"env", "LD_PRELOAD=libjemalloc.so.2:" SAMPLER_LIBRARY, fixture("c_only"), "thread_exit"},
      {"--sample-bytes", "1"});
  EXPECT_THAT(warning_kinds(traced), Contains("sampler_silent"));
}

TEST(Library, LeavesAProgramsOwnOperatorsInCharge) {
  REQUIRE_ROOT();
  expect_from_sampler(trace_run({fixture("own_operators"), "own_operators"}, kEveryBlock));
}

TEST(Library, CallsAProgramsOwnOperatorsWithAStaticCppLibrary) {
  const Outcome outcome = run({fixture("own_operators_static_cxx"), "own_operators"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(Library, ReadsTheIntervalAsPeopleWriteIt) {
  REQUIRE_ROOT();
  const std::vector<std::pair<std::string, uint64_t>> forms{
      {"4096", 4096}, {"64k", 65536}, {" 32 KiB\r\n", 32768}, {"0.0625MB", 65536}, {"100B", 100}};
  std::string script;
  for (const auto& [text, bytes] : forms) {
    script += fmt::format("ALLOCTRACE_SAMPLE_BYTES='{}' {} c_calls;", text, fixture("c_only"));
  }
  const Traced traced = trace_run({"sh", "-c", script + ":"}, {"--sampler"});
  std::vector<uint64_t> intervals;
  for (const proto::Process& process : traced.recording.processes()) {
    if (process.name() == "c_only") intervals.push_back(process.sampler().sample_bytes());
  }
  ASSERT_EQ(intervals.size(), forms.size());
  for (size_t i = 0; i < forms.size(); ++i)
    EXPECT_EQ(intervals[i], forms[i].second) << forms[i].first;
}

TEST(Library, SaysOnceWhatIsWrongAndRunsOn) {
  for (const std::string text :
       {"0", "2G", "-1", "lots", "1e3", "64KK", "99999999999999999999999"}) {
    const Outcome outcome =
        run({fixture("c_only"), "thread_exit"}, {}, {kPreload, "ALLOCTRACE_SAMPLE_BYTES=" + text});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, ::testing::MatchesRegex("[^\n]*must be a size from 1 to 1G[^\n]*\n"))
        << text;
  }
  const Outcome late =
      run({fixture("c_only"), "thread_exit"}, {}, {"LD_PRELOAD=libjemalloc.so.2:" SAMPLER_LIBRARY});
  EXPECT_EQ(late.status, 0);
  EXPECT_THAT(late.err, HasSubstr("put it first"));
}

}  // namespace
}  // namespace alloctrace::testing

// The sampler's table of live samples, which has a fixed size so that it needs no system call.
#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

uint64_t address_space_kib(const Words& environment) {
  const std::string line =
      lines_with(run({"cat", "/proc/self/status"}, {}, environment).out, "VmSize:").at(0);
  return std::stoull(line.substr(line.find(':') + 1));
}

TEST(SampledBlocks, AreToldApartWhenTheyCollideRaceOrOverflow) {
  for (const char* name : {"collisions", "races", "overflow"}) {
    const Outcome outcome = run({fixture("filter"), name});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }
}

TEST(SampledBlocks, MissNoFreeInACrowdedFilter) {
  REQUIRE_ROOT();
  expect_from_sampler(
      trace_run({fixture("c_only"), "crowd"}, {"--sampler", "--sample-bytes", "1K"}));
}

TEST(SampledBlocks, NeedNoSystemCallEvenWhenTheTableFills) {
  const Words command{fixture("c_only"), "confined", "100000"};
  ASSERT_EQ(run(command).status, 0);
  EXPECT_EQ(run(command, {}, {kPreload, "ALLOCTRACE_SAMPLE_BYTES=1"}).status, 0);
}

TEST(SampledBlocks, AreTracedUnderASeccompFilter) {
  REQUIRE_ROOT();
  const Traced traced = trace_run({fixture("c_only"), "confined", "3000"}, kEveryBlock);
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  EXPECT_EQ(traced.stacks().through("allocate_confined").sum("live").bytes, (3000 + 100) * 100);
}

// RLIMIT_AS, mlockall and strict overcommit all charge for this.
TEST(SampledBlocks, ReserveLittleAddressSpace) {
  EXPECT_LT(address_space_kib({kPreload}) - address_space_kib({}), 1638);
}

TEST(SampledBlocks, GiveExactFiguresWhenTheTableIsFull) {
  REQUIRE_ROOT();
  expect_from_sampler(trace_run({fixture("c_only"), "full_table"}, kEveryBlock));
}

// The size of a block that had no room is not known, so it cannot be made live again.
TEST(SampledBlocks, CountAsLostWhenAFailedReallocMeetsAFullTable) {
  REQUIRE_ROOT();
  const Traced traced =
      trace_run({fixture("c_only"), "full_table_and_failed_realloc"}, kEveryBlock);
  const nlohmann::json report = json_report(traced);
  const uint64_t lost = report.at("losses").at("events");
  EXPECT_GT(lost, 0);
  EXPECT_EQ(traced.stacks().through("full_table_and_failed_realloc").sum("live").count + lost,
            traced.printed("blocks"));
  EXPECT_THAT(warning_kinds(traced), Contains("events_lost"));
}

// A stale pointer on the stack may keep the last block reachable.
TEST(SampledBlocks, DoNotHideALeakFromALeakChecker) {
  REQUIRE_ROOT();
  const Traced traced = trace_run({fixture("c_only"), "lose_blocks"}, {"--leaks"},
                                  {kPreload, "ALLOCTRACE_SAMPLE_BYTES=1"});
  EXPECT_GE(json_report(traced).at("leaks").at("definitely_lost").at("count"), 99);
}

}  // namespace
}  // namespace alloctrace::testing

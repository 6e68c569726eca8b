// Each common allocator is found however it got into the process, or is named as not covered.
#include <gmock/gmock.h>

#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {
namespace {

void expect_covered(const Traced& traced, std::string_view name) {
  const proto::Allocator allocator = traced.allocator(name).value_or(proto::Allocator());
  EXPECT_TRUE(allocator.covered()) << name << ": " << allocator.ShortDebugString();
}

struct Build {
  const char* allocator;
  const char* program;
  const char* preload = nullptr;
};

void PrintTo(const Build& build, std::ostream* out) {
  *out << (build.preload != nullptr ? build.allocator + std::string("_preloaded") : build.program);
}

class Allocator : public ::testing::TestWithParam<Build> {};

TEST_P(Allocator, CountsEachBlockOnceAndLetsBadAllocThrough) {
  REQUIRE_ROOT();
  const Build& build = GetParam();
  const Traced traced = trace_run(
      {fixture(build.program), "every_call", build.allocator}, {},
      build.preload != nullptr ? Words{std::string("LD_PRELOAD=") + build.preload} : Words{});
  expect_ledger(traced);
  expect_covered(traced, build.allocator);
}

INSTANTIATE_TEST_SUITE_P(Each, Allocator,
                         ::testing::Values(Build{"glibc", "glibc_shared"},
                                           Build{"jemalloc", "jemalloc_shared"},
                                           Build{"jemalloc", "jemalloc_static"},
                                           Build{"jemalloc", "glibc_shared", "libjemalloc.so.2"},
                                           Build{"tcmalloc", "tcmalloc_shared"},
                                           Build{"tcmalloc", "tcmalloc_static"},
                                           Build{"tcmalloc", "glibc_shared", "libtcmalloc.so.4"},
                                           Build{"mimalloc", "mimalloc_shared"},
                                           Build{"mimalloc", "glibc_shared", "libmimalloc.so.2"}));

// At an interval of one byte, a block of 100 is sampled for sure, and stands for itself.
TEST(Allocators, TheSamplerSeesEachOnesOwnFunctions) {
  REQUIRE_ROOT();
  for (const std::string allocator : {"jemalloc", "tcmalloc", "mimalloc"}) {
    SCOPED_TRACE(allocator);
    const Traced traced = trace_run({fixture(allocator + "_shared"), "extended_calls", allocator},
                                    {"--sampler", "--sample-bytes", "1"}, {}, Source::kDefault);
    EXPECT_TRUE(traced.recording.processes(0).has_sampler());
    expect_ledger(traced);
  }
}

// Its malloc is a call of its memalign, through the PLT.
TEST(Allocators, TheSamplerCountsElectricFencesBlocksOnce) {
  REQUIRE_ROOT();
  const Traced traced =
      trace_run({"sh", "-c", R"(LD_PRELOAD=$LD_PRELOAD:libefence.so exec "$0" --now)",
                 fixture("matrix/glibc_shared")},
                {"--sampler", "--sample-bytes", "1K"}, {}, Source::kDefault);
  EXPECT_EQ(traced.stacks().through("hoard").sum("allocated").bytes, 100'000'000U);
}

TEST(Allocators, AlignedNewCountsAsItWasAskedFor) {
  REQUIRE_ROOT();
  const Words command{fixture("glibc_shared"), "small_aligned_new"};
  expect_ledger(trace_run(command, {}, {}, Source::kUnprivileged));
  expect_ledger(Capture({command[0], "--wait", command[1]}, kWithDefaultSource).finish());
  // With a chance of 1 - exp(-8) for each block.
  const Traced sampled =
      trace_run(command, {"--sampler", "--sample-bytes", "1"}, {}, Source::kDefault);
  EXPECT_THAT(sampled.stacks().through("by_small_aligned_new").sum("allocated").bytes,
              ::testing::AllOf(::testing::Ge(8U), ::testing::Le(18U)));
}

TEST(Allocators, ADestroyedHeapTakesItsBlocksAlongOrTheReportSaysSo) {
  REQUIRE_ROOT();
  const Words command{fixture("mimalloc_shared"), "destroyed_heap"};
  expect_ledger(trace_run(command, {}, {}, Source::kUnprivileged));
  expect_ledger(trace_run(command, {"--sampler", "--sample-bytes", "1"}, {}, Source::kDefault));
  EXPECT_EQ(trace_run(command).recording.losses().events(), 1U);
}

void expect_found_on_dlopen(const std::string& allocator, const std::string& library) {
  const Traced traced = trace_run({fixture("glibc_shared"), "opened_later", allocator, library}, {},
                                  {"GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384"});
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  expect_nothing_lost(traced);
  expect_covered(traced, allocator);
  EXPECT_EQ(traced.allocator(allocator).value().late_ns(), 0U);
  EXPECT_GT(traced.ledger().size(), 1U);
  for (const LedgerEntry& entry : traced.ledger()) expect_entry(traced, entry);
}

TEST(OpenedLater, Jemalloc) {
  REQUIRE_ROOT();
  expect_found_on_dlopen("jemalloc", "libjemalloc.so.2");
}

TEST(OpenedLater, Tcmalloc) {
  REQUIRE_ROOT();
  expect_found_on_dlopen("tcmalloc", "libtcmalloc_minimal.so.4");
}

TEST(OpenedLater, Mimalloc) {
  REQUIRE_ROOT();
  expect_found_on_dlopen("mimalloc", "libmimalloc.so.2");
}

TEST(Allocators, JemallocWithPrefixedNames) {
  REQUIRE_ROOT();
  for (const char* program : {"je_prefixed", "_rjem_prefixed"}) {
    SCOPED_TRACE(program);
    const Traced traced = trace_run({fixture(program), "prefixed_calls"});
    expect_ledger(traced);
    expect_covered(traced, "jemalloc");
    expect_covered(traced, "glibc");
  }
}

TEST(Allocators, Musl) {
  REQUIRE_ROOT();
  for (const char* program : {"musl_shared", "musl_static"}) {
    SCOPED_TRACE(program);
    const Traced traced = trace_run({fixture(program), "standard_calls"});
    expect_ledger(traced);
    expect_covered(traced, "musl");
  }
}

TEST(Allocators, AStaticMuslWithoutMalloc) {
  REQUIRE_ROOT();
  EXPECT_EQ(trace_run({fixture("musl_aligned_only")}).stacks().through("main").sum("live").bytes,
            1234U);
}

TEST(Allocators, StaticGlibc) {
  REQUIRE_ROOT();
  const Traced traced = trace_run({fixture("glibc_static"), "standard_calls"});
  expect_ledger(traced);
  expect_covered(traced, "glibc");
}

TEST(Allocators, AUsersOwnPool) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"own_pool"}),
                                  {"--pool", "alloc=pool_alloc,size=2,free=pool_free,pointer=2"});
  expect_ledger(traced);
  expect_covered(traced, "pool");
  EXPECT_EQ(traced.allocator("pool").value_or(proto::Allocator()).problem(), "");
}

TEST(Allocators, APoolThatLeavesByAnUnknownJumpIsNotCovered) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"own_pool"}), {"--pool", "alloc=pool_dispatch,size=2"});
  EXPECT_FALSE(traced.allocator("pool").value().covered());
  EXPECT_NE(traced.text_report().find("pool_dispatch can leave"), std::string::npos);
}

void expect_mappings_alone(const Traced& traced) {
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  ASSERT_EQ(traced.recording.processes_size(), 1);
  for (const proto::Allocator& allocator : traced.recording.processes(0).allocators()) {
    EXPECT_FALSE(allocator.covered()) << allocator.name();
  }
  EXPECT_EQ(traced.stacks().sum("allocated").count, 0U);
  const Selection mapping = traced.stacks().where([&](const Selection::Row& row) {
    return row.usage->mapped().bytes() == traced.printed("mapped");
  });
  EXPECT_EQ(mapping.complete().rows().size(), 1U) << traced.stacks().describe();

  const std::string report = traced.text_report();
  const size_t first_frame = report.find("stripped_static+0x");
  EXPECT_NE(first_frame, std::string::npos) << report;
  EXPECT_LT(report.find("allocator"), first_frame) << report;
}

TEST(StrippedStaticProgram, IsRunWithItsMappingsAndAWarningFirst) {
  REQUIRE_ROOT();
  expect_mappings_alone(trace_run({fixture("stripped_static"), "heap_and_mapping"}));
}

TEST(StrippedStaticProgram, IsCapturedWithItsMappingsAndAnError) {
  REQUIRE_ROOT();
  const Traced traced =
      Capture({fixture("stripped_static"), "--wait", "heap_and_mapping"}).finish();
  EXPECT_EQ(traced.tracer.status, 3) << traced.tracer.err;
  expect_mappings_alone(traced);
}

}  // namespace
}  // namespace alloctrace::testing

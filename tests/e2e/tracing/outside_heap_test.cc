// Memory that no followed allocator accounts for is named, and only a heap raises an alarm.
#include <gmock/gmock.h>

#include "tests/e2e/tracing/recorded.h"

namespace alloctrace::testing {
namespace {

// One page in 64 is sampled, one from each group, so only a mapping's ends are uncertain.
constexpr double kTouchedBytes = 80 << 20;
constexpr double kPageSampleError = 12 << 20;

nlohmann::json largest_outside_part(const nlohmann::json& report) {
  return report.at("processes").back().at("outside_heap").at(0);
}

TEST(OutsideHeap, AnUnknownAllocatorIsNamedWithItsModuleAndItsStack) {
  REQUIRE_ROOT();
  const Traced traced =
      trace_run({fixture("matrix/unknown_shared"), "--now"}, {}, {}, Source::kDefault);
  const nlohmann::json report = json_of(traced);
  const nlohmann::json part = largest_outside_part(report);
  EXPECT_EQ(part.at("kind"), "unknown");
  EXPECT_THAT(part.at("module").get<std::string>(), ::testing::EndsWith("/libmatrix_arena.so"));
  EXPECT_NEAR(part.at("bytes").get<double>(), 100e6, kPageSampleError);
  Words names;
  for (const nlohmann::json& frame : part.at("stacks").at(0)) names.push_back(frame.at("name"));
  EXPECT_THAT(names, ::testing::IsSupersetOf({"grow_arena", "arena_take", "hoard"}));
  EXPECT_LT(report.at("coverage").at("heap_share"), 0.15);
  EXPECT_TRUE(traced.tracer.err.starts_with("Warning: ")) << traced.tracer.err;
}

TEST(OutsideHeap, IsNotWhatMuslMapsForBlocksThatTheSamplerPassesOver) {
  REQUIRE_ROOT();
  const Traced traced = trace_run({fixture("matrix/musl_shared"), "--now"},
                                  {"--sampler", "--sample-bytes", "2M"}, {}, Source::kDefault);
  EXPECT_EQ(json_of(traced).at("warnings"), nlohmann::json::array());
}

TEST(OutsideHeap, IsCoveredOnceItIsNamedAsAPool) {
  REQUIRE_ROOT();
  const nlohmann::json report = json_of(trace_run({fixture("matrix/unknown_shared"), "--now"},
                                                  {"--pool", "alloc=arena_take,size=1"}));
  EXPECT_EQ(report.at("warnings"), nlohmann::json::array());
  EXPECT_EQ(report.at("coverage").at("heap_share"), 1);
}

TEST(OutsideHeap, CountsAtItsPeakInAProgramThatGaveItBack) {
  REQUIRE_ROOT();
  const nlohmann::json report = json_of(trace_run({fixture("glibc_shared"), "arena_given_back"}));
  EXPECT_EQ(report.at("warnings").at(0).at("kind"), "memory_not_followed");
  EXPECT_EQ(largest_outside_part(report).at("bytes"), 0);
  EXPECT_NEAR(largest_outside_part(report).at("peak_bytes").get<double>(), kTouchedBytes,
              kPageSampleError);
}

TEST(OutsideHeap, StacksAndGeneratedCodeAreNamedWithoutAnAlarm) {
  REQUIRE_ROOT();
  for (const char* kind : {"thread_stacks", "generated_code"}) {
    SCOPED_TRACE(kind);
    const nlohmann::json report =
        json_of(trace_run({fixture("glibc_shared"), kind}, {}, {}, Source::kDefault));
    // A frame of 4 MiB is more than can be copied for the tracer to walk.
    for (const nlohmann::json& warning : report.at("warnings"))
      EXPECT_EQ(warning.at("kind"), "stacks_overloaded");
    EXPECT_EQ(report.at("coverage").at("heap_share"), 1);
    EXPECT_EQ(largest_outside_part(report).at("kind"), kind);
    EXPECT_NEAR(largest_outside_part(report).at("peak_bytes").get<double>(), kTouchedBytes,
                kPageSampleError);
  }
}

TEST(OutsideHeap, StacksRaiseNoAlarmWithoutBpfEither) {
  const Traced traced =
      trace_run({fixture("glibc_shared"), "thread_stacks"}, {}, {}, Source::kUnprivileged);
  EXPECT_EQ(json_of(traced).at("warnings"), nlohmann::json::array());
}

TEST(OutsideHeap, InAChildIsWhatItAddsToAnInheritedMappingAndNotWhatItCopies) {
  REQUIRE_ROOT();
  const Words command{fixture("glibc_shared"), "arena_from_before_fork"};
  const nlohmann::json added = largest_outside_part(json_of(trace_run(command)));
  EXPECT_EQ(added.at("kind"), "older_mappings");
  EXPECT_NEAR(added.at("bytes").get<double>(), kTouchedBytes, kPageSampleError);
  const nlohmann::json copied = json_of(trace_run(command + Words{"filled"}));
  EXPECT_EQ(copied.at("processes").back().at("outside_heap"), nlohmann::json::array());
}

TEST(OutsideHeap, IsNotWhatAFollowedAllocatorKeepsOfFreedBlocks) {
  REQUIRE_ROOT();
  for (const char* program : {"glibc_shared", "jemalloc_shared", "mimalloc_shared"}) {
    for (const auto& [flags, source] :
         {std::pair{Words{"--sampler"}, Source::kDefault}, {Words{}, Source::kUnprivileged}}) {
      SCOPED_TRACE(program);
      const nlohmann::json report =
          json_of(trace_run({fixture(program), "fragmented_heap"}, flags, {}, source));
      EXPECT_EQ(report.at("warnings"), nlohmann::json::array());
      EXPECT_EQ(report.at("coverage").at("heap_share"), 1);
    }
  }
}

TEST(OutsideHeap, ARuntimesOwnHeapIsNamedAsThat) {
  REQUIRE_ROOT();
  const nlohmann::json report = json_of(trace_run(
      {"/usr/bin/python3", "-c", "kept = None\nfor i in range(2000000): kept = (kept, i)"}, {},
      {"PYTHONMALLOC=pymalloc"}, Source::kDefault));  // which takes the hooks out of pymalloc
  EXPECT_EQ(report.at("warnings").at(0).at("kind"), "outside_heap");
  EXPECT_EQ(largest_outside_part(report).at("kind"), "runtime_heap");
}

}  // namespace
}  // namespace alloctrace::testing

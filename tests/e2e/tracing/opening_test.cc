// What the report of a real program begins with, and which frames it leaves to the allocator.
#include <gmock/gmock.h>

#include "tests/e2e/tracing/recorded.h"

namespace alloctrace::testing {
namespace {

// It fills about 30 MB with small blocks, and frees them before it exits.
const Words kSqliteThatCleansUp{
    "sqlite3", ":memory:", "PRAGMA page_size = 512",
    "CREATE TABLE t AS SELECT randomblob(300) FROM generate_series(1, 50000)"};

nlohmann::json stacks_in(const Traced& traced, const std::string& view) {
  const ScratchDir scratch;
  const Outcome report = run({kCliProgram, "report", scratch.write("a.alloctrace", traced.encoded),
                              "--format", "json", "--view", view});
  return nlohmann::json::parse(report.out).at("stacks");
}

TEST(Opening, OfACommandThatCleansUpIsItsPeakBeyondItsWrappers) {
  const Traced traced = trace_run(kSqliteThatCleansUp, {}, {}, Source::kDefault);
  ASSERT_EQ(traced.target.status, 0) << traced.target.err;
  EXPECT_THAT(traced.tracer.err, ::testing::StartsWith("The heap of sqlite3"));
  const nlohmann::json largest = stacks_in(traced, "peak").at(0);
  EXPECT_GT(largest.at("bytes"), 15'000'000);
  EXPECT_EQ(largest.at("via").at(0), "sqlite3Malloc");
  EXPECT_THAT(largest.at("frames").at(0).at("name").get<std::string>(),
              ::testing::Not(::testing::HasSubstr("alloc")));
}

class ResidentUnder : public ::testing::TestWithParam<const char*> {};

TEST_P(ResidentUnder, HasNoFrameOfTheAllocator) {
  REQUIRE_ROOT();
  const std::string library = GetParam();
  // Its memory is still in RAM when it is killed.
  const Traced traced = trace_run(
      Words{"env", "LD_PRELOAD=" + library} + kSqliteThatCleansUp + Words{".shell kill -9 $PPID"},
      {"--sampler"}, {}, Source::kDefault);
  uint64_t bytes = 0;
  for (const nlohmann::json& stack : stacks_in(traced, "resident")) {
    bytes += stack.at("bytes").get<uint64_t>();
    if (stack.at("frames").size() == 1) continue;  // one frame always remains
    EXPECT_THAT(stack.at("frames").at(0).at("module").get<std::string>(),
                ::testing::Not(::testing::HasSubstr(library)))
        << stack;
  }
  EXPECT_GT(bytes, 10'000'000);
}

INSTANTIATE_TEST_SUITE_P(Each, ResidentUnder,
                         ::testing::Values("libjemalloc.so.2", "libtcmalloc_minimal.so.4",
                                           "libmimalloc.so.2"));

}  // namespace
}  // namespace alloctrace::testing

// A leak of 100 MB is counted at its stack or announced as missing, whatever the allocator, however
// it is linked, stripped or not, and from every heap source.
#include <gmock/gmock.h>

#include "tests/e2e/tracing/recorded.h"

namespace alloctrace::testing {
namespace {

using ::testing::AnyOf;

constexpr double kLeakedBytes = 100e6;

enum class Way { kProbes, kRun, kSampler, kUnprivileged, kCapture };

struct Cell {
  std::string allocator;
  std::string linkage;
};

void PrintTo(const Cell& cell, std::ostream* out) { *out << cell.allocator << "_" << cell.linkage; }

// `file` has the leak in it.
Traced trace_leak(const Cell& cell, const std::string& file, Way way, const Words& flags = {}) {
  const Words room_for_tls{"env", "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384"};
  const std::string host = fixture(cell.allocator == "musl" ? "matrix/musl_host" : "matrix/host");
  const std::string when = way == Way::kCapture ? "--wait" : "--now";
  const Words command =
      cell.linkage == "plugin" ? room_for_tls + Words{host, when, file} : Words{file, when};
  switch (way) {
    case Way::kProbes: return trace_run(command, flags);
    case Way::kRun: return trace_run(command, flags, {}, Source::kDefault);
    case Way::kSampler: return trace_run(command, flags + Words{"--sampler"}, {}, Source::kDefault);
    case Way::kUnprivileged: return trace_run(command, flags, {}, Source::kUnprivileged);
    default:
      return Capture(command, flags + kWithDefaultSource + Words{"--max-slowdown", "none"})
          .finish();
  }
}

// The sampler's standard error is 4%.
bool counts_leak(const Selection& stacks, Way way) {
  const double allowed = way == Way::kSampler ? kLeakedBytes / 4 : 0;
  return std::ranges::any_of(stacks.rows(), [&](const Selection::Row& row) {
    return std::abs(static_cast<double>(row.usage->live().bytes()) - kLeakedBytes) <= allowed;
  });
}

std::string first_warning_kind(const Traced& traced) {
  const nlohmann::json warnings = json_of(traced).at("warnings");
  return warnings.empty() ? "" : warnings.at(0).at("kind");
}

class Matrix : public ::testing::TestWithParam<Cell> {
 protected:
  void check(const std::string& file, bool is_stripped) {
    const Cell& cell = GetParam();
    for (const Way way :
         {Way::kProbes, Way::kRun, Way::kSampler, Way::kUnprivileged, Way::kCapture}) {
      SCOPED_TRACE(static_cast<int>(way));
      const Traced traced = trace_leak(cell, file, way);
      ASSERT_EQ(traced.target.status, 0) << traced.target.err;
      const bool is_counted =
          counts_leak(is_stripped ? traced.stacks() : traced.stacks().through("hoard"), way);
      const bool has_every_means = way == Way::kProbes || way == Way::kRun || way == Way::kCapture;
      if (cell.allocator == "unknown") {
        EXPECT_FALSE(is_counted);
      } else if (cell.linkage == "shared" || (has_every_means && !is_stripped)) {
        EXPECT_TRUE(is_counted) << traced.text_report();
      }
      if (is_counted) {
        EXPECT_NE(first_warning_kind(traced), "memory_not_followed") << traced.text_report();
      } else {
        EXPECT_THAT(first_warning_kind(traced),
                    AnyOf("memory_not_followed", "allocator_not_covered", "no_allocator"))
            << traced.text_report();
      }
    }
  }

  const std::string built_ = fixture("matrix/" + GetParam().allocator + "_" + GetParam().linkage);
  ScratchDir scratch_;
};

TEST_P(Matrix, WithSymbols) {
  REQUIRE_ROOT();
  check(built_, false);
}

TEST_P(Matrix, Stripped) {
  REQUIRE_ROOT();
  ASSERT_EQ(run({"strip", "-o", scratch_.path("stripped"), built_}).status, 0);
  check(scratch_.path("stripped"), true);
}

std::vector<Cell> every_cell() {
  std::vector<Cell> cells{{"new", "static"}};
  for (const char* allocator : {"glibc", "musl", "jemalloc", "tcmalloc", "mimalloc", "unknown"}) {
    for (const char* linkage : {"shared", "static", "plugin"})
      cells.push_back({allocator, linkage});
  }
  std::erase_if(cells, [](auto& c) { return c.allocator == "mimalloc" && c.linkage == "static"; });
  return cells;
}

INSTANTIATE_TEST_SUITE_P(Each, Matrix, ::testing::ValuesIn(every_cell()));

// Where the symbols of a stripped file may be.
class StrippedAllocator : public ::testing::TestWithParam<Cell> {
 protected:
  void SetUp() override {
    REQUIRE_ROOT();
    shell(
        R"(mkdir elsewhere; objcopy --only-keep-debug "$0" elsewhere/app.debug; strip -o app "$0")");
  }

  void shell(const std::string& script) const {
    const Outcome outcome =
        run({"sh", "-ec", "cd \"$1\"; " + script, fixture("matrix/jemalloc_" + GetParam().linkage),
             scratch_.path()});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }

  bool is_found(Way way, const Words& flags = {}) const {
    return counts_leak(trace_leak(GetParam(), scratch_.path("app"), way, flags).stacks(), way);
  }

  ScratchDir scratch_;
};

TEST_P(StrippedAllocator, IsFoundThroughItsDebugLink) {
  shell("objcopy --add-gnu-debuglink=elsewhere/app.debug app");
  EXPECT_FALSE(is_found(Way::kRun));
  EXPECT_TRUE(is_found(Way::kRun, {"--debug-dir", scratch_.path("elsewhere")}));
  shell("mv elsewhere/app.debug .");
  EXPECT_TRUE(is_found(Way::kCapture));
  shell("chown 12345 app.debug");  // whose symbols could put a probe anywhere
  EXPECT_FALSE(is_found(Way::kProbes));
}

// jemalloc's own records point to each of these blocks.
TEST_P(StrippedAllocator, HasItsLeakClassedAsLost) {
  shell("mv elsewhere/app.debug .; objcopy --add-gnu-debuglink=app.debug app");
  const Traced traced = trace_leak(GetParam(), scratch_.path("app"), Way::kRun,
                                   {"--leaks", "--error-exitcode", "23"});
  EXPECT_EQ(traced.tracer.status, 23);
  uint64_t lost = 0;
  const Selection leak = traced.stacks().through("hoard");
  for (const Selection::Row& row : leak.rows()) lost += row.usage->definitely_lost().count();
  EXPECT_GE(lost, 95U);  // a register or a stale word may point to a few
}

TEST_P(StrippedAllocator, IsFoundThroughMiniDebugInfo) {
  shell(
      "strip --strip-debug -o mini elsewhere/app.debug; xz mini;"
      "objcopy --add-section .gnu_debugdata=mini.xz app");
  EXPECT_TRUE(is_found(Way::kRun));
}

INSTANTIATE_TEST_SUITE_P(Each, StrippedAllocator,
                         ::testing::Values(Cell{"jemalloc", "static"}, Cell{"jemalloc", "plugin"}));

}  // namespace
}  // namespace alloctrace::testing

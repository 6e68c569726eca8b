// Stacks through code without unwind rules, and through text that has left its file.
#include <gtest/gtest.h>

#include "tests/e2e/tracing/traced.h"
#include "tests/support/programs.h"

namespace alloctrace::testing {
namespace {

class EachSource : public ::testing::TestWithParam<Source> {
 protected:
  void SetUp() override {
    if (GetParam() == Source::kUnprivileged) return;
    REQUIRE_ROOT();
  }

  static Traced trace(const Words& command) { return trace_run(command, {}, {}, GetParam()); }
};

void expect_called_by_main(const Traced& traced, std::string_view function, std::string_view view) {
  const Selection stacks = traced.stacks().through(function);
  EXPECT_GT(stacks.sum(view).bytes, 0U) << function << traced.stacks().describe();
  EXPECT_EQ(stacks.through("main").complete().sum(view).bytes, stacks.sum(view).bytes)
      << stacks.describe();
}

TEST_P(EachSource, FollowsMuslWithoutItsRules) {
  const Traced traced = trace({fixture("musl_shared"), "heap_through_libc"});
  expect_ledger(traced);
  expect_called_by_main(traced, "through_handler", "live");
}

TEST(WithoutRules, StaticMuslKeepsEveryCaller) {
  REQUIRE_ROOT();
  expect_ledger(trace_run({fixture("musl_static"), "heap_through_libc"}));
}

TEST(WithoutRules, FaultsAndMappingsKeepTheirCallers) {
  REQUIRE_ROOT();
  for (const char* program : {"musl_shared", "musl_static"})
    expect_ledger(trace_run({fixture(program), "pages_through_libc"}));
}

Words moved_text(const char* program_way, const char* library_way) {
  return {fixture("text_copies"), "moved_text", program_way, library_way,
          fixture("copied_plugin.so")};
}

void expect_moved_text_named(const Traced& traced) {
  expect_ledger(traced);
  expect_called_by_main(traced, "leak_in_copy", "live");
}

TEST_P(EachSource, NamesTextThatWasMoved) {
  for (const auto& [program_way, library_way] :
       {std::pair("mremap", "mprotect"), {"memfd", "writable"}}) {
    SCOPED_TRACE(program_way);
    const Traced traced = trace(moved_text(program_way, library_way));
    expect_moved_text_named(traced);
    if (GetParam() != Source::kUnprivileged)
      expect_called_by_main(traced, "in_moved_program", "mapped");
  }
}

TEST(MovedText, BeforeACaptureKeepsItsNames) {
  REQUIRE_ROOT();
  for (const Words& flags : {kWithProbes, kWithDefaultSource})
    expect_moved_text_named(Capture(moved_text("mremap", "memfd") + Words{"wait"}, flags).finish());
}

Words generated_code(const char* way, const char* state) {
  return {fixture("text_copies"), "generated_in_place_of_text", way, fixture("copied_plugin.so"),
          state};
}

TEST_P(EachSource, GivesGeneratedCodeNoNamesOfAnUnloadedLibrary) {
  expect_ledger(trace(generated_code("mremap", "unloaded")));
}

TEST(MovedText, IsToldFromOtherCodeInsideALoadedLibrary) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(generated_code("mprotect", "loaded")));
}

INSTANTIATE_TEST_SUITE_P(Stacks, EachSource,
                         ::testing::Values(Source::kProbes, Source::kDefault,
                                           Source::kUnprivileged),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace alloctrace::testing

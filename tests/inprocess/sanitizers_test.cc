// Programs built with GCC's AddressSanitizer, whose runtime wants to be the first library.
#include <regex>

#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

// Without the PID, the addresses, and the map of shadow memory around them.
std::string sanitizer_report(const Outcome& outcome) {
  static const std::regex kVarying("==[0-9]+==|0x[0-9a-f]+");
  return std::regex_replace(outcome.err.substr(0, outcome.err.find("Shadow bytes")), kVarying, "");
}

// GCC 12's runtime cannot start where the kernel randomises more than 28 bits of an address.
Words sanitized(std::string_view program, const std::string& scenario) {
  return {"setarch", "--addr-no-randomize", fixture(program), scenario};
}

TEST(AddressSanitizer, ReportsTheSameErrorsWithTheSameStacks) {
  for (const auto& [scenario, finding] :
       {std::pair("overflow", "heap-buffer-overflow"),
        std::pair("use_after_free", "heap-use-after-free"), std::pair("leak", "Direct leak")}) {
    const Outcome alone = run(sanitized("asan", scenario));
    ASSERT_THAT(alone.err, HasSubstr(finding));
    const Outcome sampled =
        run(sanitized("asan", scenario), {}, {kPreload, "ALLOCTRACE_SAMPLE_BYTES=1"});
    EXPECT_EQ(sampled.status, alone.status);
    EXPECT_EQ(sanitizer_report(sampled), sanitizer_report(alone));
  }
}

TEST(AddressSanitizer, KeepsTheProgramsOwnDefaultOptions) {
  const Outcome outcome = run(sanitized("asan_with_options", "overflow"), {}, {kPreload});
  EXPECT_THAT(outcome.err, HasSubstr("heap-buffer-overflow"));
  EXPECT_EQ(outcome.status, 42);
}

TEST(AddressSanitizer, RunsUnderRunWhichWarnsThatThereAreNoSamples) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  const std::string file = scratch.path("run.alloctrace");
  const Outcome outcome = run(Words{"setarch", "--addr-no-randomize"} +
                              run_command({fixture("asan"), "no_error"}, file, kEveryBlock));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(warning_kinds(Traced(outcome, outcome, file)), Contains("sampler_silent"));
}

}  // namespace
}  // namespace alloctrace::testing

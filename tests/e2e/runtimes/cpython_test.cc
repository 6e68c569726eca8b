#include "tests/e2e/runtimes/scripted.h"

namespace alloctrace::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::Not;

Words python(const Words& arguments) {
  return Words{runtime_program("ALLOCTRACE_TEST_PYTHON", "/usr/bin/python3"), "-IBS",
               script("scenarios.py")} +
         arguments;
}

Selection at_line(const Traced& traced, const std::string& place) {
  return traced.stacks().where([&](const Selection::Row& row) {
    const Words frames = managed_frames(traced.recording, row);
    return !frames.empty() && frames[0].ends_with(place);
  });
}

class CPython : public ::testing::TestWithParam<Way> {};

TEST_P(CPython, HasTheStacksOfItsOwnTracebacks) {
  REQUIRE_ROOT();
  expect_traces(trace_script(GetParam(), python({"traces"})), GetParam());
}

INSTANTIATE_TEST_SUITE_P(Each, CPython, kEveryWay, ::testing::PrintToStringParamName());

class CPythonObjects : public ::testing::TestWithParam<Way> {};

TEST_P(CPythonObjects, CountAtTheirLinesWithoutTheirArenas) {
  REQUIRE_ROOT();
  const Traced traced = trace_script(GetParam(), python({"small"}));
  const bool is_estimate = GetParam() == Way::kRunWithSampler || GetParam() == Way::kSampledCapture;
  const uint64_t held = traced.printed("held");
  EXPECT_THAT(traced.stacks().through("small").sum("live").bytes,
              is_near(held, is_estimate ? 45 : 3));
  EXPECT_LT(traced.stacks().sum("live").bytes, held * 3 / 2 + 8 * kMib);
  EXPECT_THAT(traced.text_report(), Not(HasSubstr("arenas")));
}

INSTANTIATE_TEST_SUITE_P(Each, CPythonObjects,
                         ::testing::Values(Way::kRun, Way::kRunWithSampler, Way::kCapture,
                                           Way::kSampledCapture),
                         ::testing::PrintToStringParamName());

TEST(CPythonLines, AgreeWithTracemalloc) {
  const Outcome reference = run(python({"lines", "by tracemalloc"}), "\n");
  const Traced traced = trace_script(Way::kRunUnprivileged, python({"lines"}));
  std::istringstream words(reference.out);
  int lines = 0;
  for (std::string word; words >> word;) {
    std::string line;
    uint64_t bytes = 0;
    if (word != "line" || !(words >> line >> bytes)) continue;
    ++lines;
    EXPECT_THAT(at_line(traced, " scenarios.py:" + line).sum("live").bytes, is_near(bytes, 2))
        << "line " << line;
  }
  EXPECT_EQ(lines, 5) << reference.err;
}

TEST(CPythonLines, ComeFirstInAPlainCaptureOfALeak) {
  REQUIRE_ROOT();
  expect_leak_comes_first(python({"leak"}));
}

TEST(CPythonLines, AreInEveryFormatBetweenTheNativeFrames) {
  const Traced traced = trace_script(Way::kRunUnprivileged, python({"traces"}));
  const Words callback{"--focus", "compare$", "--format", "folded"};
  const std::string folded = report_of(traced, callback);
  EXPECT_THAT(folded, ContainsRegex("through_native_code \\([^;]*scenarios.py:[0-9]+\\);.*qsort.*"
                                    "compare \\([^;]*scenarios.py:[0-9]+\\) [0-9]{7}\n"));
  EXPECT_THAT(folded, Not(HasSubstr("_PyEval")));
  EXPECT_THAT(report_of(traced, callback + Words{"--interpreter-frames"}),
              ContainsRegex("compare \\([^;]*\\);[^\n]* [0-9]{7}\n"));

  for (const char* format : {"json", "massif"})
    EXPECT_THAT(report_of(traced, {"--format", format}), HasSubstr("made3.py")) << format;
  const auto top = [&](const char* grouping) {
    const std::string json = report_of(traced, {"--format", "json", "--group-by", grouping});
    return nlohmann::json::parse(json).at("stacks").at(0).at("frames").at(0).at("name");
  };
  EXPECT_EQ(top("module"), script("scenarios.py"));
  EXPECT_EQ(top("line"), "plain");
}

TEST(CPythonLines, AreMissingWithAReasonInAnUnknownVersion) {
  const Traced traced = trace_run({fixture("future_python")}, {}, {}, Source::kUnprivileged);
  EXPECT_EQ(traced.stacks().through("main").sum("live").bytes, kMib);
  const auto report = nlohmann::json::parse(traced.report("json"));
  EXPECT_EQ(report.at("warnings").at(0).at("kind"), "runtime_frames");
  EXPECT_THAT(report.at("warnings").at(0).at("message"), HasSubstr("CPython 3.99"));
  EXPECT_EQ(report.at("coverage").at("named_share"), 0);
}

TEST(CPythonLines, GoOnInAForkedChild) {
  REQUIRE_ROOT();
  const Traced traced = trace_script(Way::kRun, python({"forked"}));
  expect_traces(traced, Way::kRun);
  expect_traces(traced, Way::kAgent);  // its pages
}

// Each capture must find the tables as the last has left them, and leave them as Python had them.
TEST(CPythonLines, HaveSmallObjectsInOneCaptureAfterAnother) {
  Child target(without_privileges() + python({"small"}));
  ASSERT_TRUE(target.await("ready"));
  const ScratchDir scratch;
  const std::string file = scratch.path("capture.alloctrace");
  for (int round = 1; round <= 3; ++round) {
    if (round > 1) {
      const Outcome outcome = run(
          without_privileges() +
          capture_command(target.pid(), file, kWithDefaultSource + Words{"--duration", "10ms"}));
      EXPECT_TRUE(Traced(outcome, {}, file).recording.processes(0).counts_pymalloc());
    }
    target.send(fmt::format("allocator {}\n", round));
    EXPECT_TRUE(target.await(fmt::format("allocator {} is pymalloc", round))) << target.out();
  }
}

// A tool that wraps the tables takes later hooks out again when it stops.
TEST(CPythonLines, LeaveSmallObjectsToTracemallocAndSaySo) {
  REQUIRE_ROOT();
  Words command = python({"small"});
  command.insert(command.begin() + 1, "-Xtracemalloc");
  const Traced traced = trace_script(Way::kCapture, command);
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  EXPECT_FALSE(traced.recording.processes(0).counts_pymalloc());
  EXPECT_THAT(unwrapped(traced.text_report()), HasSubstr("CPython's arenas"));
}

}  // namespace
}  // namespace alloctrace::testing

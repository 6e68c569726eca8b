#include "tests/e2e/runtimes/scripted.h"

namespace alloctrace::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

// -Xbatch has a thread wait for the compiler, so that what is warm is compiled.
Words java(const std::string& work, const Words& flags = {"-Xbatch"}) {
  return Words{runtime_program("ALLOCTRACE_TEST_JAVA", "java")} + flags +
         Words{"-cp", FIXTURE_DIR, "Scenarios", work};
}

// The functions of each frame that has several, which only compiled code does.
std::vector<Words> inlined_calls(const proto::Recording& recording) {
  std::vector<Words> frames;
  for (const proto::Frame& frame : recording.frames()) {
    if (recording.modules(frame.module()).kind() != proto::Module::KIND_RUNTIME) continue;
    if (frame.locations_size() < 2) continue;
    Words& calls = frames.emplace_back();
    for (const proto::Location& at : frame.locations())
      calls.push_back(recording.strings(at.function()));
  }
  return frames;
}

void expect_compiled_frames(const Traced& traced) {
  const std::vector<Words> frames = inlined_calls(traced.recording);
  for (const char* outer : {"Scenarios.hot", "Scenarios.loop"})
    EXPECT_THAT(frames, Contains(ElementsAre("Scenarios.inner", "Scenarios.middle", outer)));
  EXPECT_THAT(frames, Contains(ElementsAre("Scenarios.throughNativeCode", "Scenarios.speculate")));
}

class HotSpot : public ::testing::TestWithParam<Way> {};

TEST_P(HotSpot, HasTheStacksOfItsOwnTraces) {
  REQUIRE_ROOT();
  const Traced traced = trace_script(GetParam(), java("traces"));
  expect_traces(traced, GetParam());
  expect_compiled_frames(traced);
}

INSTANTIATE_TEST_SUITE_P(Each, HotSpot, kEveryWay, ::testing::PrintToStringParamName());

TEST(HotSpotFrames, NeedNoFlag) {
  REQUIRE_ROOT();
  expect_traces(trace_script(Way::kCapture, java("traces", {})), Way::kCapture);
}

TEST(HotSpotFrames, AreReadFromEachCompilerAndFromTheInterpreter) {
  for (const std::string mode : {"-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation", "-Xint"}) {
    SCOPED_TRACE(mode);
    const Traced traced = trace_script(Way::kRunUnprivileged, java("traces", {"-Xbatch", mode}));
    expect_traces(traced, Way::kRunUnprivileged);
    if (mode == "-Xint") {
      EXPECT_THAT(inlined_calls(traced.recording), IsEmpty());
    } else {
      expect_compiled_frames(traced);
    }
  }
}

TEST(HotSpotFrames, HaveTheLineOfAFaultInJavaCodeOnlyWhereTheJvmKnowsIt) {
  REQUIRE_ROOT();
  const Words no_collection{"-XX:+UseSerialGC", "-Xmn128m", "-Xmx256m", "-Xbatch"};
  for (const Words& mode :
       {Words{"-Xint"}, Words{"-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints"}}) {
    SCOPED_TRACE(mode.back());
    // As in a dump, there are pages alone.
    expect_traces(trace_script(Way::kCapture, java("faults", no_collection + mode)), Way::kAgent);
  }
  const Traced traced = trace_script(Way::kCapture, java("faults", no_collection));
  const Selection lineless = traced.stacks().where([&](const Selection::Row& row) {
    const Words frames = managed_frames(traced.recording, row);
    return frames.size() == 2 && frames[0] == "Scenarios.faults Scenarios.java:0";
  });
  EXPECT_GE(resident_bytes(lineless), 16 * kMib);
  EXPECT_EQ(resident_bytes(lineless.complete()), 0);
}

TEST(HotSpotFrames, KeepTheNamesOfClassesThatAreUnloaded) {
  const Traced traced = trace_script(Way::kRunUnprivileged, java("unloading"));
  expect_traces(traced, Way::kRunUnprivileged);
  for (const char* function : {"Scenarios$Short1.run", "Scenarios$Short2.run"})
    EXPECT_THAT(traced.stacks().through(function).sum("allocated").bytes, is_near(24 * kMib, 5));
}

TEST(NewerHotSpot, HasNoCompleteStackWhileAVirtualThreadHasFramesInTheHeap) {
  const Traced traced = trace_script(Way::kRunUnprivileged, java("virtual"));
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  if (traced.target.out.find("trace") == std::string::npos) GTEST_SKIP() << "it needs Java 21";
  const Selection blocks =
      traced.stacks().through("Scenarios$Yielder.descend").through("Scenarios.allocate");
  EXPECT_THAT(blocks.sum("allocated").bytes, is_near(24 * kMib, 5));
  const Selection whole = blocks.complete();
  EXPECT_THAT(whole.sum("allocated").bytes, is_near(8 * kMib, 5));
  for (const Selection::Row& row : whole.rows())
    EXPECT_THAT(whole.functions(row), Contains("Scenarios$Yielder.descend").Times(21));
}

TEST(HotSpotFrames, ComeFirstInAPlainCaptureOfALeak) {
  REQUIRE_ROOT();
  expect_leak_comes_first(java("leak", {}));
}

TEST(HotSpotFrames, LeaveJavaObjectsToJcmd) {
  REQUIRE_ROOT();
  const Traced traced = trace_script(Way::kCapture, java("objects", {"-Xmx512m"}));
  EXPECT_THAT(
      unwrapped(traced.text_report()),
      ::testing::ContainsRegex("For Java objects, use `jcmd [0-9A-Z]+ GC.class_histogram`"));
}

}  // namespace
}  // namespace alloctrace::testing

#include "tests/e2e/runtimes/scripted.h"

namespace alloctrace::testing {
namespace {

Words node(const std::string& work, const Words& flags = {}) {
  return Words{runtime_program("ALLOCTRACE_TEST_NODE", "node")} + flags +
         Words{script("scenarios.js"), work};
}

class Node : public ::testing::TestWithParam<Way> {};

TEST_P(Node, HasTheStacksOfItsOwnCallSites) {
  REQUIRE_ROOT();
  expect_traces(trace_script(GetParam(), node("traces")), GetParam());
}

INSTANTIATE_TEST_SUITE_P(Each, Node, kEveryWay, ::testing::PrintToStringParamName());

class NodeTiers : public ::testing::TestWithParam<Way> {};

// The flag only lets the program choose its compilers.
TEST_P(NodeTiers, HaveTheStacksOfTheirCallSites) {
  REQUIRE_ROOT();
  const Traced traced = trace_script(GetParam(), node("tiers", {"--allow-natives-syntax"}));
  expect_traces(traced, GetParam());
  const auto has_inlined_calls = [&](const proto::Frame& frame) {
    return frame.locations_size() == 3 &&
           traced.recording.strings(frame.locations(0).function()) == "inner";
  };
  EXPECT_TRUE(std::ranges::any_of(traced.recording.frames(), has_inlined_calls));
}

INSTANTIATE_TEST_SUITE_P(Each, NodeTiers,
                         ::testing::Values(Way::kRunUnprivileged, Way::kCaptureWithProbes,
                                           Way::kAgent),
                         ::testing::PrintToStringParamName());

TEST(NodeLines, ComeFirstInAPlainCaptureOfALeak) {
  REQUIRE_ROOT();
  expect_leak_comes_first(node("leak"));
}

}  // namespace
}  // namespace alloctrace::testing

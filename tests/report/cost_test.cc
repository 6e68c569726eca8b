// What a report says of the cost of its capture.
#include <gmock/gmock.h>

#include "tests/report/json_report.h"

namespace alloctrace::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

proto::CaptureCost& set_cost(proto::Process& process, uint64_t cpu_ms, uint64_t added_ms) {
  proto::CaptureCost& cost = *process.mutable_cost();
  cost.set_cpu_ns(cpu_ms * 1'000'000);
  cost.set_added_ns(added_ms * 1'000'000);
  return cost;
}

TEST(Cost, IsShownOnlyWhereItWasMeasured) {
  RecordingBuilder b;
  expect_json(b, {}, R"({"/processes/0/cost": null})");
  EXPECT_THAT(b.render(), Not(HasSubstr("Cost")));

  set_cost(b.process(), 1500, 300);
  expect_json(b, {}, R"({"/processes/0/cost": {"cpu_ns": 1500000000, "added_ns": 300000000,
      "slowdown": 1.25, "max_slowdown": null, "sampled_since_ns": null, "ended_capture": false}})");
  EXPECT_THAT(prose(b.render()), AllOf(HasSubstr("Cost about 300 ms"), HasSubstr("of 1.25x"),
                                       Not(HasSubstr("sampling"))));

  set_cost(b.process(), 0, 0);
  expect_json(b, {}, R"({"/processes/0/cost/slowdown": 1})");
}

TEST(Cost, NamesTheProcessThatPaidMostAndThoseThatWentOverToSampling) {
  RecordingBuilder b;
  proto::CaptureCost& sampled = set_cost(b.process(), 100, 50);
  sampled.set_max_slowdown(2);
  sampled.set_sampled_since_ns(0);
  set_cost(b.add_process(101, "worker"), 1200, 700);
  expect_json(b, {.selection = {.pid = 100}},
              R"({"/processes/0/cost/max_slowdown": 2, "/processes/0/cost/sampled_since_ns": 0})");
  EXPECT_THAT(prose(b.render()),
              AllOf(HasSubstr("700 ms of CPU time in worker"), HasSubstr("of 2.4x"),
                    HasSubstr("sampling in app"), HasSubstr("--max-slowdown")));
  EXPECT_THAT(prose(b.render({.selection = {.name = "worker"}})), Not(HasSubstr("sampling")));
}

TEST(Cost, ThatEndedTheCaptureIsAWarningWithARemedy) {
  RecordingBuilder b;
  b.recording.set_ending(proto::Recording::ENDING_OVER_BUDGET);
  set_cost(b.process(), 1700, 1600).set_ended_capture(true);
  expect_json(b, {}, R"({"/processes/0/cost/slowdown": 17, "/processes/0/cost/ended_capture": true,
                         "/warnings/0/kind": "over_budget"})");
  EXPECT_THAT(warnings_of(b, "message"),
              ElementsAre(AllOf(HasSubstr("--max-slowdown"), Not(HasSubstr("--sample-bytes")))));
  b.process().set_heap_source(proto::Process::HEAP_SOURCE_IN_PROCESS);
  EXPECT_THAT(warnings_of(b, "message"), ElementsAre(HasSubstr("--sample-bytes")));
}

}  // namespace
}  // namespace alloctrace::testing

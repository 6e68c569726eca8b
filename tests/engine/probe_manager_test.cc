// Which processes get probes, and when they lose them.
#include "engine/probes/probe_manager.h"

#include <gmock/gmock.h>

#include "tests/engine/faked_engine.h"

namespace alloctrace::testing {
namespace {

using ::testing::HasSubstr;

class ProbeManager : public FakedEngine {
 protected:
  static proto::Allocator allocator_of(engine::Capture& capture) {
    return capture.read().processes(0).allocators(0);
  }
};

TEST_F(ProbeManager, KeepsProbesInUntilTheLastCaptureEnds) {
  const pid_t pid = start_process();
  const pid_t other = start_process();
  auto first = engine_->start({.pid = pid}).value();
  auto second = engine_->start({.pid = pid}).value();
  EXPECT_TRUE(allocator_of(*first).covered());
  EXPECT_FALSE(source_->has_probes(other));
  EXPECT_EQ(source_->marks(pid), MARK_OWN);
  first.reset();
  EXPECT_TRUE(source_->has_probes(pid));
  second.reset();
  EXPECT_FALSE(source_->has_probes(pid));
  EXPECT_EQ(source_->marks(pid), 0U);
}

TEST_F(ProbeManager, PutsNoneInAProcessThatMapsItsAllocatorAsData) {
  const pid_t pid = start_process({"/usr/bin/python3", "-c",
                                   "import mmap; f = open('/lib/x86_64-linux-gnu/libc.so.6')\n"
                                   "m = mmap.mmap(f.fileno(), 0, mmap.MAP_PRIVATE, "
                                   "mmap.PROT_READ); print(input(), flush=True); input()"});
  const auto capture = engine_->start({.pid = pid}).value();
  EXPECT_FALSE(source_->has_probes(pid));
  EXPECT_FALSE(allocator_of(*capture).covered());
  EXPECT_THAT(allocator_of(*capture).problem(), HasSubstr("maps libc.so.6 as data"));
}

TEST_F(ProbeManager, TakesInheritedProbesFromADebuggedChildAlone) {
  const pid_t parent = start_process();
  const pid_t debugged = start_process();
  const pid_t sibling = start_process();
  const auto capture = engine_->start({.pid = parent, .launches_command = true}).value();
  source_->fork(parent, debugged);
  source_->fork(parent, sibling);
  engine_->settle();
  ASSERT_TRUE(source_->has_probes(debugged));

  source_->hold({.reason = HOLD_DEBUGGER, .pid = static_cast<uint32_t>(debugged)});
  EXPECT_FALSE(source_->has_probes(debugged));
  EXPECT_EQ(source_->marks(debugged), 0U);
  EXPECT_TRUE(source_->has_probes(parent));
  EXPECT_TRUE(source_->has_probes(sibling));
}

TEST_F(ProbeManager, TakesNoLateWordOfARecorderForTheProgramThatReplacedIt) {
  engine_ = FakeSource::make_engine(source_, {.heap_source = engine::HeapSourceChoice::kInProcess});
  const pid_t parent = start_process();
  const pid_t child = start_process();
  const auto capture = engine_->start({.pid = parent, .launches_command = true}).value();
  source_->fork(parent, child);
  engine_->settle();
  const uint32_t image = engine_->image_of(child);
  const auto begins = [&](uint32_t of_image) {
    bool has_begun = false;
    engine_->probes().recorder_started({.process = {static_cast<uint32_t>(child), of_image},
                                        .begin = [&] { has_begun = true; },
                                        .stop = [] {}},
                                       [] {});
    engine_->settle();
    return has_begun;
  };
  EXPECT_FALSE(begins(image - 1));
  EXPECT_TRUE(begins(image));
}

TEST(ProbePlan, LeavesOutAFunctionThatBeginsWithACallWhereThereAreShadowStacks) {
  symbolizer::ElfSummary file;
  file.functions.push_back({.name = "malloc", .returns = {{9}}, .probe_is_on_call = true});
  const auto plan_with = [&](bool shadow_stacks) {
    return engine::plan_probes(file, "app", {.shadow_stacks = shadow_stacks},
                               engine::ProbeKinds::kHeap);
  };
  EXPECT_EQ(plan_with(false).probes.size(), 2U);
  EXPECT_TRUE(plan_with(false).allocators.at(0).covered());
  EXPECT_EQ(plan_with(true).probes.size(), 0U);
  EXPECT_FALSE(plan_with(true).allocators.at(0).covered());
}

TEST(ProbePlan, HasNoReturnProbeByDefaultAndCoversNoFunctionWithAnUnknownExit) {
  symbolizer::ElfSummary file;
  file.functions.push_back({.name = "malloc", .returns = {{9}}, .has_unfollowed_exit = true});
  const engine::ProbePlan plan = engine::plan_probes(file, "app", {}, engine::ProbeKinds::kHeap);
  EXPECT_FALSE(plan.allocators.at(0).covered());
  for (const engine::Probe& probe : plan.probes) EXPECT_FALSE(probe.has_return_probe());
}

}  // namespace
}  // namespace alloctrace::testing

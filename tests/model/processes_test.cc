// Whose an event is: address spaces, images and the agent's windows.
#include <gtest/gtest.h>

#include <map>
#include <string>

#include "tests/model/replay.h"

namespace alloctrace::model {
namespace {

std::string place_of(const AddressSpace& space, uint64_t address) {
  const auto position = space.locate({address});
  return position ? (*position->code)->path + "+" + std::to_string(position->offset.value) : "";
}

TEST(AddressSpaces, ASplitLeavesEachFragmentItsOffset) {
  AddressSpaces spaces;
  spaces.map(kPid, {{1000}, {2000}, {50'000}, file_named("outer")});
  spaces.map(kPid, {{1400}, {1600}, {0}, file_named("inner")});
  const std::map<uint64_t, std::string> expected{
      {999, ""},           {1000, "outer+50000"}, {1399, "outer+50399"}, {1400, "inner+0"},
      {1599, "inner+199"}, {1600, "outer+50600"}, {1999, "outer+50999"}, {2000, ""}};
  for (const auto& [address, place] : expected) {
    EXPECT_EQ(place_of(spaces.of(kPid), address), place);
  }
}

TEST(AddressSpaces, ForkCopiesAndExecAndTheLastExitClear) {
  AddressSpaces spaces;
  spaces.map(1, {{1000}, {2000}, {0}, file_named("shell")});
  spaces.fork(1, 2);
  spaces.map(1, {{1000}, {2000}, {0}, file_named("later")});
  EXPECT_EQ(place_of(spaces.of(2), 1005), "shell+5");

  spaces.exec(2);
  spaces.map(2, {{3000}, {4000}, {0}, file_named("tool")});
  EXPECT_EQ(place_of(spaces.of(2), 1005), "");
  EXPECT_EQ(spaces.of(2).executable()->path, "tool");

  spaces.add_thread(2, 3);
  spaces.exit_thread(2, 2);
  EXPECT_EQ(place_of(spaces.of(2), 3005), "tool+5");
  spaces.exit_thread(2, 3);
  EXPECT_EQ(place_of(spaces.of(2), 3005), "");
  EXPECT_EQ(place_of(spaces.of(1), 1005), "later+5");
}

TEST(AddressSpaces, TwoPluginsAtOneAddressKeepTheirOwnBlocks) {
  Replay replay;
  const std::map<std::string, uint64_t> expected{{"first.so", 100}, {"second.so", 200}};
  for (const auto& [path, bytes] : expected) {
    replay.model.spaces().map(kPid, {{kCodeStart}, {kCodeStart + 4096}, {0}, file_named(path)});
    replay.allocate(5, bytes, bytes);
  }
  const proto::Recording recording = replay.read();
  std::map<std::string, uint64_t> found;
  for (const proto::Usage& usage : recording.processes(0).usage()) {
    const uint32_t frame = recording.stacks(static_cast<int>(usage.stack())).frames(0);
    const uint32_t module = recording.frames(static_cast<int>(frame)).module();
    found[recording.modules(static_cast<int>(module)).path()] += usage.live().bytes();
  }
  EXPECT_EQ(found, expected);
}

TEST(Images, AReusedPidStartsWithNothing) {
  constexpr uint32_t kChild = 200;
  Replay replay({.follows_children = true});
  for (const ImageId image : {2, 3}) {
    replay.model.spaces().fork(kPid, kChild);
    replay.model.record_image_start(
        {.time_ns = ++replay.now_ns, .image = image, .origin = kImage, .pid = kChild});
    replay.image = image;
    replay.release(0x1000);
    replay.allocate(1, 0x1000, uint64_t{image} * 100);
    if (image == 2) replay.model.record_image_end({.time_ns = ++replay.now_ns, .image = image});
  }
  const proto::Recording recording = replay.read();
  ASSERT_EQ(recording.processes_size(), 3);
  EXPECT_TRUE(recording.processes(0).usage().empty());
  EXPECT_EQ(recording.processes(1).fate(), proto::Process::FATE_EXITED);
  EXPECT_EQ(tally_of(by_site(recording, 1)[1].live()), Tally(200, 1));
  EXPECT_EQ(recording.processes(2).fate(), proto::Process::FATE_RUNNING);
  EXPECT_EQ(tally_of(by_site(recording, 2)[1].live()), Tally(300, 1));
  EXPECT_EQ(recording.processes(2).unmatched_frees(), 1U);
  EXPECT_EQ(replay.model.image_of(kChild), 3U);
}

TEST(ContinuousProfile, AHeapIsFrozenWhenItsProbesComeOutAndTheNextWindowStartsClean) {
  Replay replay;
  replay.model.add_to_scope(kImage, 0, replay.process);
  ContinuousProfile& continuous = *replay.model.continuous_profile(kImage);
  const auto expect_heap = [&](uint64_t time_ns, uint64_t bytes, uint64_t held_ns) {
    Snapshot snapshot;
    continuous.write(time_ns, {}, kMiB, false, snapshot);
    const proto::Usage usage = by_site(snapshot.recording())[1];
    EXPECT_EQ(usage.live().bytes(), bytes);
    EXPECT_EQ(usage.peak().bytes(), bytes);
    EXPECT_EQ(usage.allocated().bytes(), bytes);
    EXPECT_EQ(narrow(usage.byte_nanoseconds()), bytes * held_ns);
    uint64_t charted = 0;
    for (const proto::TimelineSpan& span : snapshot.recording().processes(0).timeline()) {
      charted += narrow(span.byte_nanoseconds());
    }
    EXPECT_EQ(charted, bytes * held_ns);
    return snapshot.recording().processes(0).heap_window().state();
  };
  constexpr uint64_t kMs = 1'000'000;
  const auto probe_and_allocate = [&](uint64_t time_ns, uint64_t bytes) {
    continuous.prepare_heap(time_ns, 0);
    continuous.open_heap(time_ns);
    replay.now_ns = time_ns;
    replay.allocate(1, 0x1000, bytes);
  };

  probe_and_allocate(10 * kMs, 700);
  continuous.close_heap(30 * kMs, "over budget");
  replay.now_ns = 40 * kMs;
  replay.allocate(1, 0x2000, 5000);
  EXPECT_EQ(expect_heap(100 * kMs, 700, 20 * kMs), proto::HeapWindow::STATE_DATED);

  probe_and_allocate(200 * kMs, 300);
  EXPECT_EQ(expect_heap(250 * kMs, 300, 50 * kMs), proto::HeapWindow::STATE_CURRENT);
}

}  // namespace
}  // namespace alloctrace::model

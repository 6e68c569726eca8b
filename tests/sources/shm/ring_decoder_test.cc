#include "sources/shm/ring_decoder.h"

#include <random>

#include "tests/model/replay.h"
#include "tests/sources/shm/numbered_frames.h"

namespace alloctrace::shm {
namespace {

using model::by_site;
using model::kCodeStart;
using model::Tally;
using model::tally_of;

word_pair whole_stack(uint64_t id, uint64_t site) {
  return {
      record_head(RECORD_FRAMES, RECORD_FIRST | RECORD_LAST, UNWIND_END_ROOT, kCodeStart + site),
      id << 48};
}

word_pair allocated(uint64_t block, uint64_t bytes, uint64_t id, uint64_t flags = 0) {
  return {record_head(RECORD_ALLOCATED, flags, 1, block), id << 48 | bytes};
}

word_pair freed(uint64_t block, uint64_t flags = 0) {
  return {record_head(RECORD_FREED, flags, 1, block), 0};
}

proto::Recording decode(std::vector<word_pair> records, uint32_t sample_bytes = 0) {
  NumberedFrames runtimes;
  model::Replay replay({.sample_bytes = sample_bytes});
  const auto code = model::file_named("/bin/program");
  RingDecoder decoder(
      model::kImage, sample_bytes,
      [&](uint64_t) {
        return std::vector<Finding>{
            model::CodeMapping{{kCodeStart}, {kCodeStart + 4096}, {0}, code}};
      },
      runtimes);
  records.insert(records.begin(), {record_head(RECORD_SYNC, 0, 0, 0), 1});
  decoder.apply(records, 0, replay.model);
  decoder.report_losses(0, replay.model);
  return replay.read();
}

TEST(RingDecoder, KeepsTheRuntimePartsOfInterleavedStacksApart) {
  const auto begin = [](uint64_t id) -> word_pair {
    return {record_head(RECORD_FRAMES, RECORD_FIRST, 0, kCodeStart),
            id << 48 | NumberedFrames::kPythonLoop};
  };
  const auto frame = [](uint64_t id, uint64_t object) -> word_pair {
    return {record_head(RECORD_RUNTIME_FRAME, 0, PYTHON_ENTRY, object), id << 48};
  };
  const auto end = [](uint64_t id) -> word_pair {
    return {record_head(RECORD_FRAMES, RECORD_LAST, UNWIND_END_ROOT, 0), id << 48};
  };
  const proto::Recording recording =
      decode({begin(1), begin(2), frame(2, 22), frame(1, 11), end(1), end(2), frame(1, 33),
              allocated(0x1000, 11, 1), allocated(0x2000, 22, 2)});
  ASSERT_EQ(recording.processes(0).usage_size(), 2);
  for (const proto::Usage& usage : recording.processes(0).usage()) {
    const proto::Stack& stack = recording.stacks(usage.stack());
    ASSERT_EQ(stack.frames_size(), 2);
    EXPECT_EQ(recording.frames(stack.frames(1)).file_offset(), usage.live().bytes());
  }
  EXPECT_EQ(recording.processes(0).lost_events(), 1) << "the frame that came after its stack";
}

TEST(RingDecoder, GivesAReusedIdItsNewStack) {
  const auto sites = by_site(decode(
      {whole_stack(5, 1), allocated(0x1000, 10, 5), whole_stack(5, 2), allocated(0x2000, 20, 5)}));
  EXPECT_EQ(tally_of(sites.at(1).live()), Tally(10, 1));
  EXPECT_EQ(tally_of(sites.at(2).live()), Tally(20, 1));
}

// Blocks so large stand only for themselves.
TEST(RingDecoder, GivesASampledProfileOnlyTheChosenBlocks) {
  const std::vector records{whole_stack(5, 1), allocated(0x1000, 1000, 5),
                            allocated(0x2000, 2000, 5, RECORD_CHOSEN)};
  EXPECT_EQ(tally_of(by_site(decode(records, 16)).at(1).live()), Tally(2000, 1));
  EXPECT_EQ(tally_of(by_site(decode(records)).at(1).live()), Tally(3000, 2));
}

TEST(RingDecoder, CountsEachBadRecordAsLostAndGoesOn) {
  const word_pair unfinished{record_head(RECORD_FRAMES, RECORD_FIRST, 0, kCodeStart), 6ULL << 48};
  const proto::Recording recording =
      decode({allocated(0x1000, 10, 5),
              unfinished,
              allocated(0x1000, 10, 6),
              whole_stack(STACK_IDS, 1),
              {record_head(RECORD_FRAMES, RECORD_LAST, 0, kCodeStart), 7ULL << 48},
              {record_head(15, 0, 0, 0), 0},
              whole_stack(5, 1),
              allocated(0x1000, 30, 5)});
  EXPECT_EQ(recording.losses().events(), 5U);
  EXPECT_EQ(tally_of(by_site(recording).at(1).allocated()), Tally(30, 1));
}

// A clock between the two records keeps them from being applied as one.
TEST(RingDecoder, GivesTheSameFiguresForPairsThatItAppliesAsOne) {
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<word_pair> adjacent{whole_stack(0, 1), whole_stack(1, 2)};
  std::vector<word_pair> apart = adjacent;
  for (int i = 0; i < 2000; ++i) {
    const uint64_t block = 0x1000 + random() % 40 * 16;
    const word_pair call =
        random() % 3 == 0 ? freed(block) : allocated(block, random() % 500, random() % 2);
    adjacent.push_back(call);
    apart.insert(apart.end(), {call, {record_head(RECORD_CLOCK, 0, 0, 0), 0}});
    if (random() % 2 != 0) continue;
    adjacent.push_back(freed(block, RECORD_TEMPORARY));
    apart.push_back(adjacent.back());
  }
  const proto::Recording recording = decode(adjacent);
  EXPECT_GT(by_site(recording).at(1).temporary().count(), 100U);
  EXPECT_EQ(recording.DebugString(), decode(apart).DebugString());
}

}  // namespace
}  // namespace alloctrace::shm

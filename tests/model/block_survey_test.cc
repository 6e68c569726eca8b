// The heap by thread, size and age, and the pages that its blocks pin.
#include <random>

#include "model/recorded_heap.h"
#include "tests/model/replay.h"

namespace alloctrace::model {
namespace {

using GroupList = google::protobuf::RepeatedPtrField<proto::BlockGroup>;
using TallyByKey = std::map<uint64_t, Tally>;

TallyByKey tallies_of(const GroupList& groups, const proto::Amount& (proto::Usage::*view)() const) {
  TallyByKey tallies;
  for (const proto::BlockGroup& group : groups) {
    if (const Tally tally = tally_of((group.usage().*view)()); tally.second != 0)
      tallies[group.thread_id() + group.least()] = tally;
  }
  return tallies;
}

TEST(BlockGroups, AgreeWithAListOfEveryBlock) {
  struct Held {
    uint64_t bytes;
    uint32_t thread;
  };
  Replay replay;
  std::mt19937 random(7);
  std::map<BlockKey, Held> held;
  std::map<BlockKey, Held> at_peak;
  uint64_t live_bytes = 0;
  uint64_t peak_bytes = 0;
  for (int step = 0; step < 5000; ++step) {
    const BlockKey block = kHeapStart + random() % 200 * kMiB;
    if (const auto freed = held.extract(block)) {
      replay.release({block}, 9);
      live_bytes -= freed.mapped().bytes;
      continue;
    }
    // The IDs share their low byte.
    const Held made{random() % (1U << random() % 20),
                    static_cast<uint32_t>(1 + random() % 5 * 256)};
    replay.allocate(random() % kSites, block, made.bytes, made.thread);
    held[block] = made;
    if ((live_bytes += made.bytes) > peak_bytes) std::tie(peak_bytes, at_peak) = {live_bytes, held};
  }
  const proto::BlockGroups groups = replay.read().processes(0).groups();
  for (const auto& [blocks, view] :
       {std::pair(held, &proto::Usage::live), {at_peak, &proto::Usage::peak}}) {
    TallyByKey threads;
    TallyByKey sizes;
    for (const auto& [key, block] : blocks) {
      for (Tally* sum : {&threads[block.thread], &sizes[std::bit_floor(block.bytes)]})
        *sum = {sum->first + block.bytes, sum->second + 1};
    }
    EXPECT_EQ(tallies_of(groups.threads(), view), threads);
    EXPECT_EQ(tallies_of(groups.sizes(), view), sizes);
  }
}

TEST(BlockGroups, CountBlocksThatARecorderFreesAtOnce) {
  Replay replay;
  replay.allocate(1, kHeapStart, 5000);
  replay.release(kHeapStart);
  RepeatedStack stack{{kCodeStart}};
  RecordedHeap(replay.model, kImage, replay.model.spaces().of(kPid))
      .record_malloc(7, {kHeapStart, 100}, 0, stack, true);
  const proto::BlockGroups groups = replay.read().processes(0).groups();
  EXPECT_EQ(tallies_of(groups.threads(), &proto::Usage::allocated),
            (TallyByKey{{1, {5000, 1}}, {7, {100, 1}}}));
  EXPECT_EQ(tallies_of(groups.sizes(), &proto::Usage::temporary), (TallyByKey{{64, {100, 1}}}));
}

TEST(BlockGroups, ThreadsPastTheLimitShareARow) {
  Replay replay;
  for (uint32_t thread = 1; thread <= 5000; ++thread)
    replay.allocate(1, kHeapStart + uint64_t{thread} * 64, 10, thread);
  const TallyByKey threads =
      tallies_of(replay.read().processes(0).groups().threads(), &proto::Usage::live);
  EXPECT_EQ(threads.size(), 4096);
  EXPECT_EQ(threads.at(4095), Tally(10, 1));
  EXPECT_EQ(threads.at(0), Tally(9050, 905));
}

TEST(BlockGroups, AgesCountFromTheEndOfTheProcess) {
  constexpr uint64_t kMs = 1'000'000;
  constexpr uint64_t kEndNs = 7'200'000 * kMs;
  Replay replay;
  for (const uint64_t age_ms : {7'000'000, 61'000, 59'000, 11'000, 1200, 700}) {
    replay.now_ns = kEndNs - age_ms * kMs;
    replay.allocate(1, kHeapStart + age_ms * kMiB, age_ms);
  }
  replay.model.record_image_end({kEndNs, kImage});
  replay.now_ns = 2 * kEndNs;
  EXPECT_EQ(tallies_of(replay.read().processes(0).groups().ages(), &proto::Usage::live),
            (TallyByKey{{100 * kMs, {700, 1}},
                        {1000 * kMs, {1200, 1}},
                        {10'000 * kMs, {70'000, 2}},
                        {60'000 * kMs, {61'000, 1}},
                        {3'600'000 * kMs, {7'000'000, 1}}}));
}

// glibc's chunk for 24 bytes has 32.
TEST(PinnedPages, AreSharedByTheirBlocksWhileLessThanHalfFull) {
  Replay replay({.follows_pages = false});
  replay.allocate(1, kHeapStart + 16, 24);
  replay.allocate(1, kHeapStart + kPageBytes + 16, 24);
  replay.allocate(2, kHeapStart + kPageBytes + 48, 24);
  for (uint64_t i = 0; i < 64; ++i)
    replay.allocate(3, kHeapStart + 2 * kPageBytes + 16 + 32 * i, 1);
  replay.allocate(4, kHeapStart + kMiB + 16, 256 << 10);  // its mapping's last page is rounding
  const auto sites = by_site(replay.read());
  EXPECT_EQ(tally_of(sites.at(1).pinned()), Tally(4064 + 2016, 2));
  EXPECT_EQ(tally_of(sites.at(2).pinned()), Tally(2016, 1));
  EXPECT_FALSE(sites.at(3).has_pinned());
  EXPECT_FALSE(sites.at(4).has_pinned());
}

TEST(PinnedPages, LeaveOutMemoryThatMayHoldInheritedBlocks) {
  Replay replay({.follows_children = true});
  replay.map(0, kHeapStart, 2 * kMiB, true);
  replay.now_ns = 10;
  replay.model.record_image_start({.time_ns = 10, .image = 2, .origin = kImage, .pid = kPid + 1});
  replay.model.spaces().fork(kPid, kPid + 1);
  replay.image = 2;
  replay.now_ns = 20;
  replay.map(0, kHeapStart + kMiB, kMiB, true);
  replay.allocate(1, kHeapStart + 16, 24);
  replay.allocate(2, kHeapStart + kMiB + 16, 24);
  const proto::Recording recording = replay.read();
  EXPECT_FALSE(by_site(recording, 1).at(1).has_pinned());
  EXPECT_EQ(tally_of(by_site(recording, 1).at(2).pinned()), Tally(4064, 1));
  EXPECT_EQ(tally_of(recording.processes(1).heap_pages().among_older()), Tally(24, 1));
}

TEST(PinnedPages, MustBeInRam) {
  Replay replay;
  replay.map(0, kHeapStart, 8 * kMiB);
  for (uint64_t offset = 0; offset < 8 * kMiB; offset += kPageBytes)
    replay.allocate(1, kHeapStart + offset + 16, 24);
  EXPECT_FALSE(by_site(replay.read()).at(1).has_pinned());
}

}  // namespace
}  // namespace alloctrace::model

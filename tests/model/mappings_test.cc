// The mapped and resident views.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "tests/model/replay.h"

namespace alloctrace::model {
namespace {

TEST(Mappings, AreOutsideTheHeapUnlessBlocksLieInThemWhicheverIsHeardOfFirst) {
  Replay replay;
  const uint64_t bytes = 32 * kMiB;
  replay.model.record_rss(replay.caller(), {3 * bytes});
  replay.allocate(1, kHeapStart, bytes);
  replay.map(2, kHeapStart, bytes, true);
  replay.map(3, kHeapStart + bytes, bytes, true);
  replay.allocate(1, kHeapStart + bytes, bytes);
  replay.map(4, kHeapStart + 2 * bytes, bytes, true);
  const proto::Recording recording = replay.read();
  ASSERT_EQ(recording.processes(0).outside_heap_size(), 1);
  EXPECT_EQ(recording.processes(0).outside_heap(0).bytes(), bytes);
  EXPECT_EQ(recording.processes(0).outside_heap(0).module(), "/bin/program");
  for (const auto& [site, usage] : by_site(recording))
    EXPECT_EQ(usage.outside_heap(), site == 4 ? 1U : 0U) << site;
}

TEST(Mappings, MatchAnOwnerKeptForEachPage) {
  Replay replay;
  std::mt19937_64 random(3);
  std::map<uint64_t, uint64_t> owners;
  for (int step = 1; step <= 2000; ++step) {
    replay.now_ns += 10;
    const uint64_t site = random() % kSites;
    const uint64_t kind = random() % 3;  // mmap, munmap, mremap
    const uint64_t old_first = random() % 400;
    const uint64_t old_pages = kind == 0 ? 0 : 1 + random() % 40;
    const uint64_t first = random() % 4 == 0 ? old_first : random() % 400;
    const uint64_t pages = kind == 1 ? 0 : 1 + random() % 40;
    replay.model.record_mapping(replay.caller(),
                                {replay.now_ns - 1,
                                 {kHeapStart + old_first * kPageBytes},
                                 old_pages * kPageBytes,
                                 {kHeapStart + first * kPageBytes},
                                 pages * kPageBytes},
                                replay.stack(site));
    for (uint64_t i = 0; i < old_pages; ++i) owners.erase(old_first + i);
    for (uint64_t i = 0; i < pages; ++i) owners[first + i] = site;
    if (step % 100 != 0) continue;

    std::map<uint64_t, uint64_t> expected;
    for (const auto& [page, owner] : owners) expected[owner] += kPageBytes;
    for (const auto& [owner, usage] : by_site(replay.read())) {
      EXPECT_EQ(usage.mapped().bytes(), expected[owner]) << "step " << step;
      EXPECT_EQ(usage.mapped().count() == 0, expected[owner] == 0) << "step " << step;
      expected.erase(owner);
    }
    EXPECT_TRUE(expected.empty());
  }
}

TEST(Mappings, ALateMunmapSparesTheMappingThatTookItsPlace) {
  Replay replay;
  replay.now_ns = 10;
  replay.map(1, kHeapStart, 4 * kMiB);
  replay.now_ns = 30;
  replay.map(2, kHeapStart + kMiB, kMiB, true);
  replay.now_ns = 40;
  replay.unmap(kHeapStart, 4 * kMiB, 20);
  auto sites = by_site(replay.read());
  EXPECT_EQ(tally_of(sites[1].mapped()), Tally(0, 0));
  EXPECT_EQ(tally_of(sites[2].mapped()), Tally(kMiB, 1));
  EXPECT_EQ(sites[2].resident().bytes(), kMiB);
}

TEST(Mappings, EventsThatASnapshotHasOvertakenStillCancelOut) {
  Replay replay;
  replay.model.snapshot(replay.profile, 1000);
  replay.now_ns = 10;
  replay.map(1, kHeapStart, 4 * kMiB, true);
  replay.now_ns = 30;
  replay.unmap(kHeapStart, 4 * kMiB, 20);
  auto sites = by_site(replay.read());
  EXPECT_EQ(sites[1].mapped().bytes(), 0U);
  EXPECT_EQ(sites[1].resident().bytes(), 0U);
}

TEST(Mappings, ResidentPagesSurviveMovesByAnyDistance) {
  constexpr uint64_t kBytes = 256 * kMiB;
  Replay replay;
  replay.map(1, kHeapStart, kBytes, true);
  for (uint64_t start = kHeapStart, move = 0; move < 5; ++move) {
    const uint64_t next = start + 2 * kBytes + 29 * kPageBytes;
    replay.now_ns += 10;
    replay.model.record_mapping(
        replay.caller(), {replay.now_ns - 1, {start}, kBytes, {next}, kBytes}, replay.stack(1));
    start = next;
  }
  EXPECT_NEAR(by_site(replay.read())[1].resident().bytes(), kBytes, kBytes * 0.02);
}

}  // namespace
}  // namespace alloctrace::model

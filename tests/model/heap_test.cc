// The heap's views, against a naive implementation.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <random>
#include <vector>

#include "tests/model/replay.h"

namespace alloctrace::model {
namespace {

// It visits every block at every step.
struct NaiveHeap {
  struct Held {
    uint64_t site, bytes;
    uint32_t thread;
  };
  using Tallies = std::map<uint64_t, Tally>;

  static void add(Tallies& tallies, const Held& block) {
    tallies[block.site].first += block.bytes;
    ++tallies[block.site].second;
  }

  Tallies live() const {
    Tallies tallies;
    for (const auto& [key, block] : blocks) add(tallies, block);
    return tallies;
  }

  void wait(uint64_t elapsed_ns) {
    now_ns += elapsed_ns;
    for (const auto& [key, block] : blocks) area[block.site] += block.bytes * elapsed_ns;
  }

  void allocate(BlockKey key, const Held& block) {
    add(allocated, blocks[key] = block);
    latest[block.thread] = key;
    uint64_t total = 0;
    for (const auto& [other, held] : blocks) total += held.bytes;
    if (total <= peak_bytes) return;
    peak_bytes = total;
    peak_ns = now_ns;
    peak = live();
  }

  void release(BlockKey key, uint32_t thread) {
    const Held block = blocks.extract(key).mapped();
    if (latest[thread] == key && block.thread == thread) add(temporary, block);
  }

  std::map<BlockKey, Held> blocks;
  std::map<uint32_t, BlockKey> latest;
  Tallies allocated, temporary, peak;
  std::map<uint64_t, uint64_t> area;
  uint64_t now_ns = 0, peak_bytes = 0, peak_ns = 0;
};

void churn_heap(uint64_t seed, uint64_t sites, Replay& replay, NaiveHeap& naive) {
  std::mt19937_64 random(seed);
  for (int step = 0; step < 3000; ++step) {
    naive.wait(random() % 5000);
    replay.now_ns = naive.now_ns;
    const auto thread = static_cast<uint32_t>(1 + random() % 3);
    BlockKey key = 16 * (1 + random() % 40);
    if (naive.blocks.contains(key)) {
      const Free release{key, naive.latest[thread] == key};
      if (random() % 3 != 0) {
        replay.release(release, thread);
        naive.release(key, thread);
        continue;
      }
      const bool succeeds = random() % 4 != 0;
      replay.model.record_realloc_begin(replay.caller(thread), release);
      replay.model.record_realloc_end(replay.caller(thread), succeeds);
      if (!succeeds) continue;
      naive.release(key, thread);
      if (!naive.blocks.contains(key + 16)) key += 16;
    }
    const NaiveHeap::Held block{random() % sites, random() % 10'000, thread};
    replay.allocate(block.site, key, block.bytes, thread);
    naive.allocate(key, block);
  }
}

TEST(Heap, EveryViewMatchesANaiveHeap) {
  for (uint64_t seed = 1; seed <= 5; ++seed) {
    Replay replay;
    NaiveHeap naive;
    churn_heap(seed, kSites, replay, naive);
    const proto::Recording recording = replay.read();
    auto sites = by_site(recording);
    auto live = naive.live();
    ASSERT_FALSE(naive.temporary.empty());
    for (uint64_t site = 0; site < kSites; ++site) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", site " << site);
      EXPECT_EQ(tally_of(sites[site].live()), live[site]);
      EXPECT_EQ(tally_of(sites[site].peak()), naive.peak[site]);
      EXPECT_EQ(tally_of(sites[site].allocated()), naive.allocated[site]);
      EXPECT_EQ(tally_of(sites[site].temporary()), naive.temporary[site]);
      EXPECT_EQ(narrow(sites[site].byte_nanoseconds()), naive.area[site]);
    }
    EXPECT_EQ(recording.processes(0).peak_ns(), naive.peak_ns);
    EXPECT_EQ(recording.processes(0).unmatched_frees(), 0U);
  }
}

TEST(Heap, ReallocLeavesTheBlockThatAnotherThreadGotAtItsOldAddress) {
  Replay replay;
  replay.allocate(1, 0x1000, 100);
  replay.model.record_realloc_begin(replay.caller(1), {0x1000});
  replay.allocate(2, 0x1000, 70, 2);
  replay.model.record_realloc_end(replay.caller(1), true);
  replay.allocate(3, 0x2000, 500);
  auto sites = by_site(replay.read());
  EXPECT_EQ(tally_of(sites[1].live()), Tally(0, 0));
  EXPECT_EQ(tally_of(sites[2].live()), Tally(70, 1));
  EXPECT_EQ(tally_of(sites[3].live()), Tally(500, 1));

  replay.release(0x1000);
  EXPECT_EQ(tally_of(by_site(replay.read())[2].live()), Tally(0, 0));
}

// Forked processes share stacks, and meet them in different orders.
TEST(Heap, ALongRunOfCallsFromSeveralProcessesKeepsTheirHeapsApart) {
  Replay replay({.follows_children = true});
  replay.model.spaces().fork(kPid, kPid + 1);
  replay.model.record_image_start({.image = kImage + 1, .origin = kImage, .pid = kPid + 1});
  std::array<uint64_t, kSites> frames{};
  for (uint64_t site = 0; site < kSites; ++site) frames[site] = kCodeStart + site;

  std::mt19937_64 random(13);
  std::array<NaiveHeap, 3> naive;  // the last is not traced
  std::vector<HeapCall> calls;
  for (uint64_t time_ns = 0; time_ns < 1001; ++time_ns) {
    const auto process = static_cast<uint32_t>(random() % naive.size());
    const EventContext caller{time_ns, kImage + process, 1};
    const BlockKey key = 16 * (random() % 30);
    if (naive[process].blocks.contains(key)) {
      calls.push_back({caller, Free{key, naive[process].latest[1] == key}});
      naive[process].release(key, 1);
    } else {
      const NaiveHeap::Held block{random() % kSites, random() % 1000, 1};
      calls.push_back({caller, Allocation{key, block.bytes}, {{&frames[block.site], 1}}});
      naive[process].allocate(key, block);
    }
  }
  replay.model.record_heap_calls(calls);

  const proto::Recording recording = replay.read();
  ASSERT_EQ(recording.processes_size(), 2);
  for (const int process : {0, 1}) {
    auto sites = by_site(recording, process);
    auto live = naive[process].live();
    for (uint64_t site = 0; site < kSites; ++site) {
      EXPECT_EQ(tally_of(sites[site].live()), live[site]);
      EXPECT_EQ(tally_of(sites[site].allocated()), naive[process].allocated[site]);
      EXPECT_EQ(tally_of(sites[site].temporary()), naive[process].temporary[site]);
    }
  }
}

TEST(Heap, RecyclingStacksKeepsTheTotalsAndEveryLiveStack) {
  Replay replay({.recycles_stacks = true, .limits = {.stacks = 64}});
  NaiveHeap naive;
  churn_heap(7, 5000, replay, naive);
  const proto::Recording recording = replay.read();
  EXPECT_LE(recording.stacks_size(), 65);

  auto sites = by_site(recording);
  for (const auto& [site, live] : naive.live()) EXPECT_EQ(tally_of(sites[site].live()), live);
  std::array<uint64_t, 4> found{};
  for (const auto& [site, usage] : sites) {
    found[0] += usage.allocated().bytes();
    found[1] += usage.temporary().bytes();
    found[2] += narrow(usage.byte_nanoseconds());
    found[3] += usage.peak().bytes();
  }
  std::array<uint64_t, 4> expected{0, 0, 0, naive.peak_bytes};
  for (const auto& [site, tally] : naive.allocated) {
    expected[0] += tally.first;
    expected[1] += naive.temporary[site].first;
    expected[2] += naive.area[site];
  }
  EXPECT_EQ(found, expected);
}

TEST(Heap, RecyclingLetsGoOfUnloadedFilesThatHoldNothing) {
  Replay replay({.recycles_stacks = true});
  replay.allocate(1, 0x1000, 7);
  replay.release(0x1000);
  std::vector<std::weak_ptr<Code>> plugins;
  for (uint64_t i = 0; i < 500; ++i) {
    const CodeRef plugin = file_named("/lib/plugin.so");
    plugins.push_back(plugin);
    replay.model.spaces().map(kPid,
                              {{kCodeStart + kMiB}, {kCodeStart + 2 * kMiB}, {2 + i}, plugin});
    replay.allocate(kMiB, 0x2000 + 16 * i, 10);
    if (i != 0) replay.release(0x2000 + 16 * i);
  }
  EXPECT_LT(std::ranges::count(plugins, false, &std::weak_ptr<Code>::expired), 40);
  auto sites = by_site(replay.read());
  EXPECT_EQ(tally_of(sites[1].allocated()), Tally(7, 1));
  EXPECT_EQ(tally_of(sites[2].live()), Tally(10, 1));
  uint64_t allocated = 0;
  for (const auto& [site, usage] : sites) allocated += usage.allocated().bytes();
  EXPECT_EQ(allocated, 7 + 500 * 10);
}

TEST(Timeline, KeepsItsBoundItsPeakAndItsAreasThroughMuchMerging) {
  Replay replay({.limits = {.timeline = {.spans = 16, .bands = kSites, .first_width_ns = 10}}});
  NaiveHeap naive;
  churn_heap(11, kSites, replay, naive);
  const proto::Recording recording = replay.read();
  const auto& spans = recording.processes(0).timeline();
  ASSERT_GE(spans.size(), 8);
  EXPECT_LE(spans.size(), 16);
  EXPECT_EQ(spans.rbegin()->end_ns(), naive.now_ns);

  const auto highest = std::max_element(spans.begin(), spans.end(), [](auto& a, auto& b) {
    return a.max_live_bytes() < b.max_live_bytes();
  });
  EXPECT_EQ(highest->max_live_bytes(), naive.peak_bytes);
  EXPECT_EQ(highest->max_live_ns(), naive.peak_ns);
  std::map<uint64_t, uint64_t> areas;
  for (const proto::TimelineSpan& span : spans) {
    uint64_t in_bands = 0;
    for (const auto& band : span.bands()) {
      in_bands += narrow(band.byte_nanoseconds());
      areas[site_of(recording, band.stack())] += narrow(band.byte_nanoseconds());
    }
    EXPECT_EQ(in_bands, narrow(span.byte_nanoseconds()));
  }
  EXPECT_EQ(areas, naive.area);
}

TEST(Sampling, WeightsAreUnbiasedAtTheKernelsRateAndWhenThinned) {
  constexpr uint32_t kInterval = 1024;
  constexpr uint64_t kBlocks = 40'000;
  constexpr std::array<uint64_t, 3> kSizes{100, 1000, 20'000};
  for (const uint32_t wanted : {kInterval, 4 * kInterval}) {
    Replay replay({.sample_bytes = wanted});
    std::mt19937_64 random(wanted);
    std::exponential_distribution<double> gap(1.0 / kInterval);
    for (const uint64_t bytes : kSizes) {
      for (uint64_t i = 0; i < kBlocks; ++i) {
        if (gap(random) >= static_cast<double>(bytes)) continue;
        replay.model.record_malloc(replay.caller(), {0x1000, bytes, kInterval},
                                   replay.stack(bytes));
        replay.release(0x1000);
      }
    }
    auto sites = by_site(replay.read());
    for (const uint64_t size : kSizes) {
      SCOPED_TRACE(testing::Message() << size << " bytes at an interval of " << wanted);
      const auto bytes = static_cast<double>(size);
      const double deviation = std::sqrt(kBlocks / std::expm1(bytes / wanted));
      const proto::Usage& usage = sites[size];
      EXPECT_NEAR(usage.allocated().count(), kBlocks, 4 * deviation + 1);
      EXPECT_NEAR(usage.allocated().bytes() / bytes, kBlocks, 4 * deviation + 1);
      EXPECT_NEAR(std::sqrt(usage.allocated_variance()) / bytes, deviation, deviation / 10 + 1);
      EXPECT_EQ(tally_of(usage.live()), Tally(0, 0));
    }
  }
}

}  // namespace
}  // namespace alloctrace::model

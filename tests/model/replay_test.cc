// Events replayed through the model, against books kept in the plainest way.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <map>
#include <random>
#include <set>

#include "daemon/model/model.h"
#include "proto/uint128.h"

namespace alloctrace::model {
namespace {

constexpr uint32_t kPid = 100;
constexpr ImageId kImage = 1;
constexpr uint64_t kCodeStart = 0x400000;
constexpr uint64_t kHeapStart = 0x7f0000000000;
constexpr uint64_t kMiB = uint64_t{1} << 20;
constexpr uint64_t kNoSite = ~uint64_t{0};

CodeRef file_named(const std::string& path) {
  return std::make_shared<Code>(proto::Module::KIND_FILE, path);
}

// One traced process. Each stack has one frame, whose file offset is called its site.
struct Replay {
  explicit Replay(const ProfileOptions& options = {}) : profile(model.open_profile(options)) {
    model.spaces().map(kPid, {{kCodeStart}, {kCodeStart + kMiB}, {0}, file_named("/bin/program")});
    process.facts.set_pid(kPid);
    model.watch(profile, kImage, process);
  }

  Caller caller(uint32_t thread = 1) const { return {now_ns, image, thread}; }
  RawStack stack(uint64_t site) {
    frame[0] = kCodeStart + site;
    return {frame};
  }

  void allocate(uint64_t site, BlockKey block, uint64_t bytes, uint32_t thread = 1) {
    model.allocate(caller(thread), {block, bytes}, stack(site));
  }
  void release(BlockKey block) { model.release(caller(), {block}); }
  void map(uint64_t site, uint64_t start, uint64_t bytes, bool populated = false) {
    model.remap(caller(), {now_ns, {}, 0, {start}, bytes, populated}, stack(site));
  }
  void unmap(uint64_t start, uint64_t bytes, uint64_t began_ns) {
    model.remap(caller(), {began_ns, {start}, bytes}, {});
  }
  proto::Recording read() { return model.snapshot(profile, now_ns).recording(); }

  Model model;
  Profile& profile;
  Acquaintance process;
  ImageId image = kImage;
  uint64_t now_ns = 0;
  std::array<uint64_t, 1> frame{};
};

uint64_t site_of(const proto::Recording& recording, uint32_t number) {
  const proto::Stack& stack = recording.stacks(static_cast<int>(number));
  if (stack.frames().empty()) return kNoSite;
  return recording.frames(static_cast<int>(stack.frames(0))).file_offset();
}

std::map<uint64_t, proto::Usage> by_site(const proto::Recording& recording, int process = 0) {
  std::map<uint64_t, proto::Usage> sites;
  for (const proto::Usage& usage : recording.processes(process).usage()) {
    EXPECT_TRUE(sites.emplace(site_of(recording, usage.stack()), usage).second);
  }
  return sites;
}

using Tally = std::pair<uint64_t, uint64_t>;  // bytes, blocks

Tally tally_of(const proto::Amount& amount) { return {amount.bytes(), amount.count()}; }
uint64_t narrow(const proto::Uint128& area) { return static_cast<uint64_t>(proto::load(area)); }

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

constexpr uint64_t kSites = 12;

void churn_heap(uint64_t seed, uint64_t sites, Replay& replay, NaiveHeap& naive) {
  std::mt19937_64 random(seed);
  for (int step = 0; step < 3000; ++step) {
    naive.wait(random() % 5000);
    replay.now_ns = naive.now_ns;
    const auto thread = static_cast<uint32_t>(1 + random() % 3);
    BlockKey key = 16 * (1 + random() % 40);
    if (naive.blocks.contains(key)) {
      const Release release{key, naive.latest[thread] == key};
      if (random() % 3 != 0) {
        replay.model.release(replay.caller(thread), release);
        naive.release(key, thread);
        continue;
      }
      const bool succeeds = random() % 4 != 0;
      replay.model.begin_resize(replay.caller(thread), release);
      replay.model.end_resize(replay.caller(thread), succeeds);
      if (!succeeds) continue;
      naive.release(key, thread);
      if (!naive.blocks.contains(key + 16)) key += 16;
    }
    const NaiveHeap::Held block{random() % sites, random() % 10'000, thread};
    replay.allocate(block.site, key, block.bytes, thread);
    naive.allocate(key, block);
  }
}

TEST(Heap, EveryViewMatchesNaiveBooks) {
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
  replay.model.begin_resize(replay.caller(1), {0x1000});
  replay.allocate(2, 0x1000, 70, 2);
  replay.model.end_resize(replay.caller(1), true);
  replay.allocate(3, 0x2000, 500);
  auto sites = by_site(replay.read());
  EXPECT_EQ(tally_of(sites[1].live()), Tally(0, 0));
  EXPECT_EQ(tally_of(sites[2].live()), Tally(70, 1));
  EXPECT_EQ(tally_of(sites[3].live()), Tally(500, 1));

  replay.release(0x1000);
  EXPECT_EQ(tally_of(by_site(replay.read())[2].live()), Tally(0, 0));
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
        replay.model.allocate(replay.caller(), {0x1000, bytes, kInterval}, replay.stack(bytes));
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
    replay.model.remap(replay.caller(),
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
    replay.model.remap(replay.caller(), {replay.now_ns - 1, {start}, kBytes, {next}, kBytes},
                       replay.stack(1));
    start = next;
  }
  EXPECT_NEAR(by_site(replay.read())[1].resident().bytes(), kBytes, kBytes * 0.02);
}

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
    replay.model.start(
        {.time_ns = ++replay.now_ns, .image = image, .origin = kImage, .pid = kChild});
    replay.image = image;
    replay.release(0x1000);
    replay.allocate(1, 0x1000, uint64_t{image} * 100);
    if (image == 2) replay.model.end({.time_ns = ++replay.now_ns, .image = image});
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

TEST(Standing, AShedHeapStopsAtItsDateAndTheNextWindowStartsClean) {
  Replay replay;
  replay.model.adopt(kImage, 0, replay.process);
  Standing& standing = *replay.model.standing(kImage);
  const auto expect_heap = [&](uint64_t time_ns, uint64_t bytes, uint64_t held_ns) {
    Snapshot snapshot;
    standing.write(time_ns, {}, kMiB, false, snapshot);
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
    standing.prepare_heap(time_ns, 0);
    standing.open_heap(time_ns);
    replay.now_ns = time_ns;
    replay.allocate(1, 0x1000, bytes);
  };

  probe_and_allocate(10 * kMs, 700);
  standing.close_heap(30 * kMs, "over budget");
  replay.now_ns = 40 * kMs;
  replay.allocate(1, 0x2000, 5000);
  EXPECT_EQ(expect_heap(100 * kMs, 700, 20 * kMs), proto::HeapWindow::STATE_DATED);

  probe_and_allocate(200 * kMs, 300);
  EXPECT_EQ(expect_heap(250 * kMs, 300, 50 * kMs), proto::HeapWindow::STATE_CURRENT);
}

constexpr double kWindowSeconds = 600;

// Looks at `mebibytes(seconds)` at uneven times, as the agent does, and judges after each look.
struct Looks {
  template <class Curve>
  Looks(double windows, Curve mebibytes) {
    GrowthWatch watch;
    std::mt19937_64 random(5);
    for (double seconds = 1; seconds < windows * kWindowSeconds;
         seconds += 5 + static_cast<double>(random() % 1000) / 100) {
      watch.add({static_cast<uint64_t>(seconds * 1e9),
                 static_cast<uint64_t>(mebibytes(seconds) * static_cast<double>(kMiB))});
      last = watch.judge(16 * kMiB);
      if (last.rising) flagged_seconds.insert(seconds);
    }
  }

  GrowthWatch::Verdict last;
  std::set<double> flagged_seconds;
};

double sawtooth(double seconds, double period) {
  return 100 + 400 * std::fmod(seconds, period) / period;
}

TEST(Growth, ARampIsFlaggedWithItsRateAfterOneWindow) {
  const Looks looks(2, [](double seconds) { return 100 + seconds / 8; });
  ASSERT_TRUE(looks.last.rising);
  EXPECT_NEAR(looks.last.bytes_per_second, kMiB / 8.0, 100);
  EXPECT_NEAR(*looks.flagged_seconds.begin(), kWindowSeconds, kWindowSeconds / 8);
}

TEST(Growth, ASlowLeakShowsUnderALargeSawtooth) {
  const Looks looks(60, [](double seconds) { return sawtooth(seconds, 47) + seconds / 100; });
  EXPECT_TRUE(looks.last.rising);
  EXPECT_NEAR(looks.last.bytes_per_second, kMiB / 100.0, kMiB / 500.0);
}

TEST(Growth, AStepAndAPlateauAreNotFlagged) {
  const Looks step(70, [](double seconds) { return seconds < 5000 ? 100.0 : 900.0; });
  EXPECT_TRUE(step.flagged_seconds.empty());
  const Looks plateau(3, [](double seconds) { return 100 + std::min(seconds, 200.0); });
  EXPECT_TRUE(plateau.flagged_seconds.empty());
}

// Until it has fallen once, a sawtooth is a ramp to any observer.
TEST(Growth, ASteadySawtoothIsNotFlagged) {
  for (const double period : {3, 10, 20, 47, 150, 300, 599, 610, 700, 1300, 2500, 7000}) {
    const Looks looks(130, [period](double seconds) { return sawtooth(seconds, period); });
    EXPECT_EQ(std::distance(looks.flagged_seconds.upper_bound(period + kWindowSeconds),
                            looks.flagged_seconds.end()),
              0)
        << "with a period of " << period << " s";
  }
}

}  // namespace
}  // namespace alloctrace::model

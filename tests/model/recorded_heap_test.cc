// A recorder's calls, of which it has chosen some, in profiles that want different intervals.
#include "model/recorded_heap.h"

#include <cmath>
#include <random>

#include "tests/model/replay.h"

namespace alloctrace::model {
namespace {

// Each size of block has a site of its own, whose number is that size.
class ChosenBlocks : public ::testing::Test {
 protected:
  static constexpr uint32_t kRecorderInterval = 1024;
  static constexpr uint64_t kEach = 20'000;
  static constexpr std::array<uint64_t, 3> kBlockSizes{100, 1000, 20'000};

  ChosenBlocks() {
    space_.map({{kCodeStart}, {kCodeStart + kMiB}, {0}, file_named("/bin/program")});
  }

  RecordedHeap heap() { return {replay_.model, kImage, space_}; }

  Profile& open_another(uint32_t sample_bytes) {
    Profile& profile = replay_.model.open_profile({.sample_bytes = sample_bytes});
    replay_.model.watch(profile, kImage, replay_.process);
    return profile;
  }

  std::map<uint64_t, proto::Usage> sites_of(Profile& profile) {
    return by_site(replay_.model.snapshot(profile, 0).recording());
  }

  BlockKey allocate(uint64_t bytes, bool is_chosen, bool is_freed_at_once = false) {
    RepeatedStack& stack = stacks_[bytes];
    stack.addresses = {kCodeStart + bytes};
    heap().record_malloc(1, {.block = last_block_ += 16, .bytes = bytes, .is_chosen = is_chosen},
                         kRecorderInterval, stack, is_freed_at_once);
    return last_block_;
  }

  // Returns those that it chose and kept.
  std::vector<BlockKey> allocate_each(bool are_freed_at_once = false) {
    std::exponential_distribution<double> gap(1.0 / kRecorderInterval);
    std::vector<BlockKey> chosen;
    for (const uint64_t bytes : kBlockSizes) {
      for (uint64_t i = 0; i < kEach; ++i) {
        const bool is_chosen = gap(random_) < static_cast<double>(bytes);
        const BlockKey block = allocate(bytes, is_chosen, are_freed_at_once);
        if (is_chosen && !are_freed_at_once) chosen.push_back(block);
      }
    }
    return chosen;
  }

  void go_over_to_sampling() {
    replay_.model.change_member(&replay_.profile, kImage, [](Profile::Member& member) {
      member.tracker.keep_only_chosen(member.sample_bytes = kRecorderInterval);
    });
  }

  // In blocks, for kEach of them. Each is taken with the chance 1 - exp(-bytes / interval).
  static double deviation(uint64_t bytes, uint32_t interval) {
    return interval == 0 ? 0 : std::sqrt(kEach / std::expm1(static_cast<double>(bytes) / interval));
  }

  static void expect_estimate(const proto::Amount& amount, uint64_t blocks, uint64_t bytes,
                              double deviation) {
    const double margin = deviation == 0 ? 0 : 5 * deviation + 1;
    EXPECT_NEAR(amount.count(), blocks, margin);
    EXPECT_NEAR(amount.bytes(), blocks * bytes, margin * bytes);
  }

  Replay replay_;  // its own profile is exact

 private:
  AddressSpace space_;
  std::map<uint64_t, RepeatedStack> stacks_;
  BlockKey last_block_ = kHeapStart;
  std::mt19937_64 random_{15};
};

TEST_F(ChosenBlocks, GiveUnbiasedFiguresAtTheRecordersIntervalAndAtFinerAndCoarserOnes) {
  std::map<uint32_t, Profile*> profiles{{0, &replay_.profile}};
  for (const uint32_t interval : {kRecorderInterval / 4, kRecorderInterval, 4 * kRecorderInterval})
    profiles[interval] = &open_another(interval);
  allocate_each();
  allocate_each(true);
  for (const auto& [interval, profile] : profiles) {
    auto sites = sites_of(*profile);
    for (const uint64_t bytes : kBlockSizes) {
      SCOPED_TRACE(testing::Message() << bytes << " bytes at an interval of " << interval);
      const double expected = deviation(bytes, interval);
      expect_estimate(sites[bytes].live(), kEach, bytes, expected);
      expect_estimate(sites[bytes].temporary(), kEach, bytes, expected);
      expect_estimate(sites[bytes].allocated(), 2 * kEach, bytes, expected * std::sqrt(2));
      EXPECT_NEAR(std::sqrt(sites[bytes].live_variance()) / bytes, expected, expected / 5 + 1);
    }
  }
}

TEST_F(ChosenBlocks, AreAllThatASampledProfileNeedsTheFreesOf) {
  Profile& same = open_another(kRecorderInterval);
  Profile& coarser = open_another(4 * kRecorderInterval);
  for (const BlockKey block : allocate_each()) heap().record_free(1, {block});
  for (Profile* profile : {&same, &coarser}) {
    const auto sites = sites_of(*profile);
    for (const uint64_t bytes : kBlockSizes)
      EXPECT_EQ(tally_of(sites.at(bytes).live()), Tally(0, 0));
  }
}

TEST_F(ChosenBlocks, StandForAllThatAreLiveOnceAnExactProfileGoesOverToSampling) {
  Profile& still_exact = open_another(0);
  std::vector<BlockKey> chosen = allocate_each();
  go_over_to_sampling();
  EXPECT_EQ(replay_.read().sample_bytes(), kRecorderInterval);
  const auto at_change = sites_of(replay_.profile);
  std::ranges::copy(allocate_each(), std::back_inserter(chosen));
  const auto later = sites_of(replay_.profile);
  const auto exact = sites_of(still_exact);
  for (const BlockKey block : chosen) heap().record_free(1, {block});
  const auto at_end = sites_of(replay_.profile);

  for (const uint64_t bytes : kBlockSizes) {
    SCOPED_TRACE(bytes);
    const double expected = deviation(bytes, kRecorderInterval);
    expect_estimate(at_change.at(bytes).live(), kEach, bytes, expected);
    expect_estimate(at_change.at(bytes).allocated(), kEach, bytes, 0);
    EXPECT_NEAR(std::sqrt(at_change.at(bytes).live_variance()) / bytes, expected, expected / 5 + 1);
    expect_estimate(later.at(bytes).live(), 2 * kEach, bytes, expected * std::sqrt(2));
    expect_estimate(later.at(bytes).allocated(), 2 * kEach, bytes, expected);
    expect_estimate(exact.at(bytes).live(), 2 * kEach, bytes, 0);
    EXPECT_EQ(tally_of(at_end.at(bytes).live()), Tally(0, 0));
  }
}

// Blocks so large stand only for themselves.
TEST_F(ChosenBlocks, AreAlsoKeptFromTheMiddleOfARealloc) {
  constexpr uint64_t kChosen = 100'000;
  constexpr uint64_t kOther = 200'000;
  constexpr uint64_t kMoved = 300'000;
  heap().record_realloc_begin(1, {allocate(kChosen, true)});
  heap().record_realloc_begin(2, {allocate(kOther, false)});
  heap().record_realloc_begin(3, {allocate(kMoved, true)});
  go_over_to_sampling();
  for (const uint32_t thread : {1, 2, 3}) heap().record_realloc_end(thread, thread == 3);
  const auto sites = sites_of(replay_.profile);
  EXPECT_EQ(tally_of(sites.at(kChosen).live()), Tally(kChosen, 1));
  EXPECT_EQ(tally_of(sites.at(kOther).live()), Tally(0, 0));
  EXPECT_EQ(tally_of(sites.at(kMoved).live()), Tally(0, 0));
}

}  // namespace
}  // namespace alloctrace::model

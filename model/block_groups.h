// One process's heap, summed by thread, by size and by age instead of by stack.
//
// Each heap call updates one thread's and one size class's figures. Their shares of the peak are
// saved lazily, as a stack's are (heap_tracker.h). Ages cost the calls nothing: they come from a
// walk through the live blocks.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <bit>
#include <string>
#include <string_view>
#include <vector>

#include "model/block.h"

namespace alloctrace::model {

class BlockGroups {
 public:
  // For Block::Origin. Threads without an ID, and those past the limit, share number 0.
  uint32_t number_of(uint32_t thread) {
    if (thread != last_thread_) find_or_add(thread);
    return last_number_;
  }
  // A recorder tells only the low byte of a thread that frees.
  bool may_be_of(const Block& block, uint32_t thread) const {
    return block.thread() == 0 || ((threads_[block.thread()].id ^ thread) & 0xff) == 0;
  }
  // `text` replaces the name from `offset` on.
  void name_thread(uint32_t thread, std::string_view text, size_t offset);

  void record_malloc(Block block) {
    change(block, [&, amount = block.amount()](Figures& figures) {
      figures.allocated += amount;
      figures.allocated_variance += block.variance();
    });
  }
  void record_temporary(uint32_t thread, Amount amount) {
    threads_[number_of(thread)].figures.freed_at_once += amount;
    of_size(amount.bytes).freed_at_once += amount;
  }
  void add(Block block) {
    change(block, [&, amount = block.amount()](Figures& figures) {
      save_peak(figures);
      figures.live += amount;
      figures.live_variance += block.variance();
    });
  }
  void subtract(Block block, bool temporary) {
    change(block, [&, amount = block.amount()](Figures& figures) {
      save_peak(figures);
      figures.live -= amount;
      figures.live_variance -= block.variance();
      if (temporary) figures.temporary += amount;
    });
  }
  void record_peak() { ++peak_number_; }

  void forget_heap();

  // A thread that was not seen to get a name has the process's.
  void write(const std::string& process_name, proto::BlockGroups& groups) const;
  size_t memory_bytes() const;

 private:
  struct Figures {
    bool is_empty() const { return allocated.count == 0 && freed_at_once.count == 0; }

    Amount live, allocated, temporary;
    Amount freed_at_once;  // yet to be added to the last two
    Amount peak;  // valid if `peak_number` is current; else `live` is its share of the peak
    uint64_t peak_number = 0;
    double live_variance = 0;
    double allocated_variance = 0;
  };
  struct Thread {
    Figures figures;
    uint32_t id = 0;
    std::string name;
  };

  void find_or_add(uint32_t thread);
  Figures& of_size(uint64_t bytes) {
    const auto index = static_cast<size_t>(std::bit_width(bytes));
    if (index >= sizes_.size()) [[unlikely]]
      sizes_.resize(index + 1);
    return sizes_[index];
  }
  void change(const Block& block, auto apply) {
    apply(threads_[block.thread()].figures);
    apply(of_size(block.bytes()));
  }
  void save_peak(Figures& figures) const {
    if (figures.peak_number == peak_number_) return;
    figures.peak = figures.live;
    figures.peak_number = peak_number_;
  }
  void write(Figures figures, proto::Usage& usage) const;

  std::vector<Thread> threads_{1};
  std::vector<Figures> sizes_;  // by the number of bits in a size
  absl::flat_hash_map<uint32_t, uint32_t> numbers_;
  uint32_t last_thread_ = 0;
  uint32_t last_number_ = 0;
  uint64_t peak_number_ = 0;
};

// The live blocks at one moment, by age.
class BlockAges {
 public:
  explicit BlockAges(uint64_t now_ns) : now_ns_(now_ns) {}

  void add(const Block& block);
  void write(proto::BlockGroups& groups) const;

 private:
  static constexpr uint64_t kSecondNs = 1'000'000'000;
  static constexpr std::array<uint64_t, 7> kLeastNs{0,
                                                    kSecondNs / 10,
                                                    kSecondNs,
                                                    10 * kSecondNs,
                                                    60 * kSecondNs,
                                                    600 * kSecondNs,
                                                    3600 * kSecondNs};

  uint64_t now_ns_;
  std::array<Amount, kLeastNs.size()> live_{};
  std::array<double, kLeastNs.size()> variances_{};
};

}  // namespace alloctrace::model

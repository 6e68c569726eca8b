#pragma once

#include <absl/hash/hash.h>

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/huge_pages.h"
#include "base/prefetch.h"
#include "model/block.h"

namespace alloctrace::model {

// The live blocks of one heap. A table that doubles would hold three times its contents as it
// does, and stall ingest meanwhile. This one is made of small segments that split one at a time
// (extendible hashing), each probed linearly. It keeps the memory of its fullest moment.
class BlockTable {
 public:
  // Returns the block that is under `key`, and whether that is the new one.
  std::pair<Block*, bool> try_emplace(BlockKey key, const Block& block);
  std::optional<Block> take(BlockKey key);
  const Block* find(BlockKey key) const;

  // Starts to bring the place of `key` into the cache.
  void prefetch(BlockKey key) const {
    if (size_ == 0) return;
    const uint64_t hash = absl::HashOf(key);
    const Segment& segment = segments_[segment_of(hash)];
    const Slot* home = &segment.slots[hash & segment.mask()];
    prefetch_line(home);
    prefetch_line(home, kCacheLineBytes);
    prefetch_line(home, 2 * kCacheLineBytes);
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const Segment& segment : segments_) {
      for (const Slot& slot : segment.slots) {
        if (slot.block.exists()) visit(slot.key, slot.block);
      }
    }
  }

  size_t size() const { return size_; }
  size_t memory_bytes() const;

 private:
  struct Slot {
    BlockKey key = 0;
    Block block;
  };

  struct Segment {
    size_t mask() const { return slots.size() - 1; }
    // Its own slot, or the unused one that it would take.
    size_t place_of(BlockKey key, uint64_t hash) const;
    void add(const Slot& slot);

    std::span<Slot> slots;  // a power of two of them, never all taken
    uint32_t taken = 0;
    uint32_t depth = 0;  // its keys' routes have so many leading bits in common
  };

  // Even routes would fill all segments at the same pace, and leave them all half empty at the same
  // time. These are twice as dense at one end as at the other, which spreads the splits out.
  static uint64_t route_of(uint64_t hash) {
    const uint64_t even = hash >> 32;
    return (2 * even + (even * even >> 32)) / 3;
  }
  uint32_t segment_of(uint64_t hash) const { return directory_[route_of(hash) >> (32 - depth_)]; }

  Segment& segment_with_room(uint64_t hash);
  std::span<Slot> slots_for_new_segment();
  void widen(uint32_t number);
  void split(uint64_t hash);

  std::vector<Segment> segments_;
  std::vector<std::vector<Slot>> owned_;  // by segment; empty for one that lies in a slab
  std::vector<HugePages> slabs_;
  std::vector<uint32_t> directory_;  // by the leading `depth_` bits of a route
  uint32_t depth_ = 0;
  size_t size_ = 0;
  size_t slots_ = 0;
};

}  // namespace alloctrace::model

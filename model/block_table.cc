#include "model/block_table.h"

#include <algorithm>
#include <memory>

namespace alloctrace::model {
namespace {

constexpr size_t kFirstSlots = 8;
constexpr size_t kSegmentSlots = 16384;
constexpr size_t kSegmentsInSlab = 16;  // three huge pages; the first so many lie in none
// Keys that were chosen to share a route must not make the directory double without end.
constexpr size_t kMaxRoutesPerSegment = 16;

}  // namespace

size_t BlockTable::Segment::place_of(BlockKey key, uint64_t hash) const {
  const size_t last = mask();
  size_t place = hash & last;
  while (slots[place].block.exists() && slots[place].key != key) place = (place + 1) & last;
  return place;
}

void BlockTable::Segment::add(const Slot& slot) {
  slots[place_of(slot.key, absl::HashOf(slot.key))] = slot;
  ++taken;
}

std::pair<Block*, bool> BlockTable::try_emplace(BlockKey key, const Block& block) {
  const uint64_t hash = absl::HashOf(key);
  Segment& segment = segment_with_room(hash);
  Slot& slot = segment.slots[segment.place_of(key, hash)];
  if (slot.block.exists()) return {&slot.block, false};
  slot = {key, block};
  ++segment.taken;
  ++size_;
  return {&slot.block, true};
}

const Block* BlockTable::find(BlockKey key) const {
  if (size_ == 0) return nullptr;
  const uint64_t hash = absl::HashOf(key);
  const Segment& segment = segments_[segment_of(hash)];
  const Block& block = segment.slots[segment.place_of(key, hash)].block;
  return block.exists() ? &block : nullptr;
}

std::optional<Block> BlockTable::take(BlockKey key) {
  if (size_ == 0) return std::nullopt;
  const uint64_t hash = absl::HashOf(key);
  Segment& segment = segments_[segment_of(hash)];
  Slot* const slots = segment.slots.data();
  size_t hole = segment.place_of(key, hash);
  const Block block = slots[hole].block;
  if (!block.exists()) return std::nullopt;

  // A later block moves into the hole if its search passes through there.
  const size_t last = segment.mask();
  for (size_t next = (hole + 1) & last; slots[next].block.exists(); next = (next + 1) & last) {
    if (((next - absl::HashOf(slots[next].key)) & last) < ((next - hole) & last)) continue;
    slots[std::exchange(hole, next)] = slots[next];
  }
  slots[hole] = {};
  --segment.taken;
  --size_;
  return block;
}

BlockTable::Segment& BlockTable::segment_with_room(uint64_t hash) {
  if (segments_.empty()) {
    segments_.emplace_back();
    owned_.emplace_back();
    directory_.push_back(0);
  }
  for (;;) {
    Segment& segment = segments_[segment_of(hash)];
    if (segment.taken < segment.slots.size() * 7 / 8) return segment;
    const bool may_split =
        segment.depth < depth_ || directory_.size() < kMaxRoutesPerSegment * segments_.size() / 2;
    if (segment.slots.size() == kSegmentSlots && may_split) {
      split(hash);
    } else {
      widen(segment_of(hash));
    }
  }
}

std::span<BlockTable::Slot> BlockTable::slots_for_new_segment() {
  slots_ += kSegmentSlots;
  owned_.emplace_back();
  if (segments_.size() < kSegmentsInSlab) return owned_.back() = std::vector<Slot>(kSegmentSlots);
  const size_t place = segments_.size() % kSegmentsInSlab;
  if (place == 0) slabs_.emplace_back(kSegmentsInSlab * kSegmentSlots * sizeof(Slot));
  Slot* slots = reinterpret_cast<Slot*>(slabs_.back().data()) + place * kSegmentSlots;
  std::uninitialized_value_construct_n(slots, kSegmentSlots);
  return {slots, kSegmentSlots};
}

void BlockTable::widen(uint32_t number) {
  Segment& segment = segments_[number];
  std::vector<Slot> slots(std::max(kFirstSlots, 2 * segment.slots.size()));
  Segment wider{slots, 0, segment.depth};
  for (const Slot& slot : segment.slots) {
    if (slot.block.exists()) wider.add(slot);
  }
  slots_ += slots.size() - owned_[number].size();
  segment = wider;
  owned_[number] = std::move(slots);
}

void BlockTable::split(uint64_t hash) {
  const uint32_t number = segment_of(hash);
  const uint32_t depth = segments_[number].depth + 1;
  if (depth > depth_) {
    std::vector<uint32_t> doubled(2 * directory_.size());
    for (size_t i = 0; i < doubled.size(); ++i) doubled[i] = directory_[i / 2];
    directory_ = std::move(doubled);
    depth_ = depth;
  }
  const size_t routes = size_t{1} << (depth_ - depth);
  const size_t upper_half = (route_of(hash) >> (32 - depth) | 1) * routes;
  std::fill_n(&directory_[upper_half], routes, segments_.size());

  segments_.push_back({slots_for_new_segment(), 0, depth});
  Segment& lower = segments_[number];
  const std::vector<Slot> old(lower.slots.begin(), lower.slots.end());
  std::ranges::fill(lower.slots, Slot());
  lower = {lower.slots, 0, depth};
  for (const Slot& slot : old) {
    if (slot.block.exists()) segments_[segment_of(absl::HashOf(slot.key))].add(slot);
  }
}

size_t BlockTable::memory_bytes() const {
  return slots_ * sizeof(Slot) +
         segments_.capacity() * (sizeof(Segment) + sizeof(decltype(owned_)::value_type)) +
         directory_.capacity() * sizeof(uint32_t);
}

}  // namespace alloctrace::model

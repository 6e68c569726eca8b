#include "model/stack_table.h"

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

namespace alloctrace::model {
namespace {

constexpr size_t kMeanFramesAllowed = 64;  // bounds the memory of very deep stacks too
constexpr size_t kDistinctFramesPerStack = 8;
constexpr size_t kPlacedFrames = 8192;

// The keys of a map by their values, which are below `count`. Unused numbers give null.
template <class Map>
std::vector<const typename Map::key_type*> in_order(const Map& map, size_t count) {
  std::vector<const typename Map::key_type*> keys(count);
  for (const auto& [key, index] : map) keys[index] = &key;
  return keys;
}

template <class Map>
size_t slot_bytes(const Map& map) {
  return map.capacity() * (sizeof(typename Map::value_type) + 1);
}

}  // namespace

uint64_t PlacedStack::hash_of(const AddressSpace& space, const RawStack& raw) {
  const absl::string_view bytes(reinterpret_cast<const char*>(raw.addresses.data()),
                                raw.addresses.size_bytes());
  return absl::HashOf(space.version(), bytes, raw.allocator_frames, raw.end);
}

bool StackTable::is_full() const {
  return stacks_.size() >= max_stacks_ || frames_held_ / kMeanFramesAllowed >= max_stacks_;
}

std::optional<StackTable::PlacedFrame> StackTable::place_frame(const PlacedStack& stack,
                                                               uint64_t address) {
  const AddressSpace& space = stack.space;
  if (stacks_.size() >= kPlacedFrames) placed_.resize(kPlacedFrames);
  PlacedFrame uncached;
  PlacedFrame& slot = placed_.empty() ? uncached : placed_[absl::HashOf(address) % kPlacedFrames];
  if (slot.key != 0 && slot.address == address && slot.space_version == space.version())
    return slot;
  static const CodeRef kUnknown;
  const CodePosition position =
      address >= kRuntimeFrames && stack.raw.runtime_code != nullptr
          ? CodePosition{stack.raw.runtime_code, {address % kFramesInRuntimeCode}}
          : space.locate({address}).value_or(CodePosition{&kUnknown, {address}});
  const auto frame = intern_frame(position);
  if (!frame) return std::nullopt;
  return slot = {space.version(), address,
                 absl::HashOf(key_of_code(*position.code), position.offset.value), *frame};
}

std::optional<StackId> StackTable::intern(const PlacedStack& stack) {
  if (const Recent* known = find_recent(stack)) return known->stack;

  Stack fixed{.allocator_frames = stack.raw.allocator_frames, .end = stack.raw.end};
  fixed.frames.reserve(stack.raw.addresses.size());
  uint64_t key = absl::HashOf(fixed.allocator_frames, fixed.end);
  for (const uint64_t address : stack.raw.addresses) {
    const auto placed = place_frame(stack, address);
    if (!placed) return std::nullopt;
    fixed.frames.push_back(placed->frame);
    key = absl::HashOf(key, placed->key);
  }
  if (is_full() && !stacks_.contains(fixed)) return std::nullopt;
  const StackId id = add(std::move(fixed), key | 1);

  // Entries of address spaces that have since changed would pile up. But several that run one
  // program at once each need their own.
  if (recent_.size() > 2 * stacks_.size() + 256 + max_stacks_ / 32) recent_.clear();
  recent_.emplace(stack.hash, Recent{id});
  return id;
}

StackId StackTable::overflow() { return add({.end = proto::Stack::END_TABLE_FULL}, kOverflowKey); }

StackId StackTable::add(Stack stack, uint64_t key) {
  const auto [entry, added] = stacks_.try_emplace(std::move(stack), stacks_.size());
  if (!added) return entry->second;
  frames_held_ += entry->first.frames.size();
  if (!free_ids_.empty()) {
    entry->second = free_ids_.back();
    free_ids_.pop_back();
  }
  keys_.resize(numbers_used());
  keys_[entry->second] = key;
  return entry->second;
}

std::optional<StackTable::FrameId> StackTable::intern_frame(const CodePosition& position) {
  const Frame frame(modules_.try_emplace(*position.code, modules_.size()).first->second,
                    position.offset.value);
  if (frames_.size() / kDistinctFramesPerStack >= max_stacks_ && !frames_.contains(frame)) {
    return std::nullopt;
  }
  return frames_.try_emplace(frame, frames_.size()).first->second;
}

// The frames and the code that only those stacks referred to go too.
void StackTable::remove(std::span<const StackId> stacks) {
  if (stacks.empty()) return;
  const absl::flat_hash_set<StackId> gone(stacks.begin(), stacks.end());
  const auto old_modules = std::exchange(modules_, {});
  const auto old_frames = std::exchange(frames_, {});
  const auto modules = in_order(old_modules, old_modules.size());
  const auto frames = in_order(old_frames, old_frames.size());
  frames_held_ = 0;
  for (const auto& [stack, id] : std::exchange(stacks_, {})) {
    if (gone.contains(id)) continue;
    Stack kept = stack;
    for (FrameId& frame : kept.frames) {
      const auto [module, offset] = *frames[frame];
      const Frame anew(modules_.try_emplace(*modules[module], modules_.size()).first->second,
                       offset);
      frame = frames_.try_emplace(anew, frames_.size()).first->second;
    }
    frames_held_ += kept.frames.size();
    stacks_.emplace(std::move(kept), id);
  }
  free_ids_.insert(free_ids_.end(), stacks.begin(), stacks.end());
  recent_ = {};
  placed_ = {};
}

std::vector<bool> StackTable::stacks_outside(const std::vector<CodeRef>& mapped) const {
  std::vector<bool> is_gone(modules_.size(), true);
  for (const CodeRef& code : mapped) {
    if (const auto held = modules_.find(code); held != modules_.end())
      is_gone[held->second] = false;
  }
  const auto frames = in_order(frames_, frames_.size());
  std::vector<bool> outside(numbers_used());
  for (const auto& [stack, id] : stacks_) {
    for (const FrameId frame : stack.frames) {
      if (is_gone[frames[frame]->first]) outside[id] = true;
    }
  }
  return outside;
}

StackId StackTable::write(Snapshot& snapshot) const {
  const auto modules = in_order(modules_, modules_.size());
  std::vector<uint32_t> written_frames;
  written_frames.reserve(frames_.size());
  for (const Frame* frame : in_order(frames_, frames_.size())) {
    written_frames.push_back(snapshot.add_frame(*modules[frame->first], frame->second));
  }
  const auto first = static_cast<StackId>(snapshot.recording().stacks_size());
  for (const Stack* source : in_order(stacks_, numbers_used())) {
    proto::Stack* stack = snapshot.recording().add_stacks();
    stack->set_end(source != nullptr ? source->end : proto::Stack::END_TABLE_FULL);
    if (source == nullptr) continue;
    stack->mutable_frames()->Reserve(static_cast<int>(source->frames.size()));
    for (const FrameId frame : source->frames) stack->add_frames(written_frames[frame]);
    stack->set_allocator_frames(source->allocator_frames);
  }
  return first;
}

size_t StackTable::memory_bytes() const {
  return slot_bytes(frames_) + slot_bytes(stacks_) + slot_bytes(recent_) +
         placed_.size() * sizeof(PlacedFrame) + frames_held_ * sizeof(FrameId) +
         stacks_.size() * 16 + keys_.capacity() * sizeof(uint64_t);
}

}  // namespace alloctrace::model

#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/prefetch.h"
#include "model/address_spaces.h"
#include "model/events.h"
#include "model/snapshot.h"

namespace alloctrace::model {

// A stack in the address space that it was taken in. Most events repeat a stack, so a 64-bit hash
// finds it again without translating each frame.
struct PlacedStack {
  static uint64_t hash_of(const AddressSpace& space, const RawStack& raw);

  const AddressSpace& space;
  const RawStack& raw;
  uint64_t hash = hash_of(space, raw);
};

// Each distinct stack once, with its frames fixed as (code, offset). It holds that code, so a
// frame outlives a dlclose, an upgrade and the process.
class StackTable {
 public:
  explicit StackTable(size_t max_stacks) : max_stacks_(max_stacks) {}

  // Nothing if it is new and there is no room.
  std::optional<StackId> intern(const PlacedStack& stack);

  // A stack that was interned lately, or null. It is valid until the table changes.
  struct Recent {
    StackId stack = 0;
    uint32_t row = 0;  // a cache for the caller's use
  };
  Recent* find_recent(const PlacedStack& stack) {
    const auto found = recent_.find(stack.hash);
    return found != recent_.end() ? &found->second : nullptr;
  }
  void prefetch(const PlacedStack& stack) const {
    recent_.prefetch(stack.hash);
    prefetch_line(this);  // or GCC would drop the call
  }

  // Stands for every stack that there is no room for.
  StackId overflow();

  // The same for the same frames, in any table.
  static constexpr uint64_t kOverflowKey = 0;
  uint64_t key_of(StackId stack) const { return keys_[stack]; }

  // Their numbers will be used again.
  void remove(std::span<const StackId> stacks);

  // Returns the number that its first stack has in the snapshot.
  StackId write(Snapshot& snapshot) const;

  // For each stack's number, whether it has a frame in code that is not among `mapped`.
  std::vector<bool> stacks_outside(const std::vector<CodeRef>& mapped) const;

  size_t modules_held() const { return modules_.size(); }
  size_t numbers_used() const { return stacks_.size() + free_ids_.size(); }
  size_t memory_bytes() const;

 private:
  using FrameId = uint32_t;
  using Frame = std::pair<uint32_t, uint64_t>;  // module, offset

  struct Stack {
    std::vector<FrameId> frames;
    uint32_t allocator_frames = 0;
    proto::Stack::End end = proto::Stack::END_ROOT;

    bool operator==(const Stack&) const = default;
    template <class Hash>
    friend Hash AbslHashValue(Hash hash, const Stack& stack) {
      return Hash::combine(std::move(hash), stack.frames, stack.allocator_frames, stack.end);
    }
  };

  // A new stack is mostly made of frames that were placed a moment ago.
  struct PlacedFrame {
    uint64_t space_version = 0;
    uint64_t address = 0;
    uint64_t key = 0;  // of its code and offset
    FrameId frame = 0;
  };

  bool is_full() const;
  std::optional<PlacedFrame> place_frame(const PlacedStack& stack, uint64_t address);
  std::optional<FrameId> intern_frame(const CodePosition& position);
  StackId add(Stack stack, uint64_t key);

  size_t max_stacks_;
  size_t frames_held_ = 0;
  absl::flat_hash_map<CodeRef, uint32_t> modules_;
  absl::flat_hash_map<Frame, FrameId> frames_;
  absl::flat_hash_map<Stack, StackId> stacks_;
  std::vector<uint64_t> keys_;  // by number
  std::vector<StackId> free_ids_;
  std::vector<PlacedFrame> placed_;  // by a hash of the address; empty while the table is small
  absl::flat_hash_map<uint64_t, Recent> recent_;  // by PlacedStack::hash
};

}  // namespace alloctrace::model

#pragma once

#include <span>
#include <vector>

#include "model/model.h"

namespace alloctrace::model {

// A stack that a recorder has sent once, for all the calls that name it.
struct RepeatedStack {
  RawStack raw() const { return {addresses, 1, end, &runtime_code}; }

  std::vector<uint64_t> addresses;  // the allocator's function first
  proto::Stack::End end = proto::Stack::END_ROOT;
  CodeRef runtime_code;
  const Profile::Member* member = nullptr;  // whose row it has
  RowId row = 0;
};

// The model's way in for the calls that one image has recorded itself. They need no routing and no
// lookup of their stacks, which makes them several times cheaper than Model::record_heap_calls. It
// is valid until the model is next used otherwise.
class RecordedHeap {
 public:
  // `space` is the recorder's own view of its code.
  RecordedHeap(Model& model, ImageId image, const AddressSpace& space)
      : members_(model.members_of(image)), space_(space) {}

  // Sets the time of the calls that follow.
  void advance(uint64_t time_ns) {
    for (Profile::Member* member : members_) member->tracker.advance(time_ns);
  }

  void prefetch(BlockKey block) const {
    for (const Profile::Member* member : members_) member->tracker.prefetch_block(block);
  }

  // The recorder chooses blocks once per `interval` bytes. A member that wants no finer a sample
  // takes only those. `is_freed_at_once` adds the block's free, by the same thread.
  void record_malloc(uint32_t thread, const Allocation& sent, uint32_t interval,
                     RepeatedStack& stack, bool is_freed_at_once) {
    for (Profile::Member* member : members_) {
      if (!member->takes(sent.block)) continue;
      Allocation allocation = sent;
      if (member->sample_bytes != 0) {
        if (member->sample_bytes >= interval) allocation.sample_bytes = interval;
        if ((allocation.sample_bytes != 0 && !sent.is_chosen) ||
            !member->profile->thin(allocation, member->sample_bytes)) {
          continue;
        }
      }
      if (stack.member != member) {
        stack.row = member->profile->row_for(*member, {space_, stack.raw()});
        stack.member = member;
      }
      HeapTracker& tracker = member->tracker;
      if (is_freed_at_once && tracker.record_temporary(thread, allocation, stack.row)) continue;
      if (member->profile->has_room(*member)) tracker.record_malloc(thread, allocation, stack.row);
      if (is_freed_at_once) tracker.record_free(thread, {allocation.block, true});
    }
  }

  void record_free(uint32_t thread, const Free& freed) {
    for (Profile::Member* member : members_) {
      if (member->takes(freed.block)) member->tracker.record_free(thread, freed);
    }
  }

  void record_realloc_begin(uint32_t thread, const Free& freed) {
    for (Profile::Member* member : members_) {
      if (member->takes(freed.block)) member->tracker.record_realloc_begin(thread, freed);
    }
  }

  void record_realloc_end(uint32_t thread, bool released) {
    for (Profile::Member* member : members_) member->tracker.record_realloc_end(thread, released);
  }

  void record_failure(const AllocationFailure& failure, const RepeatedStack& stack) {
    for (Profile::Member* member : members_) {
      member->tracker.record_failure(failure,
                                     member->profile->stack_for(*member, {space_, stack.raw()}));
    }
  }

  void keep_stack(uint32_t key, const RepeatedStack& stack) {
    for (Profile::Member* member : members_)
      member->profile->keep_stack(*member, key, {space_, stack.raw()});
  }

  // False if it makes no sense.
  bool record_error(const heap_error& error) {
    return std::ranges::all_of(members_, [&](Profile::Member* member) {
      return member->errors.add(error, member->profile->kept_stacks());
    });
  }

  // `text` replaces the name from `offset` on.
  void name_thread(uint32_t thread, std::string_view text, size_t offset) {
    for (Profile::Member* member : members_) member->tracker.name_thread(thread, text, offset);
  }

  void set_lost_events(uint64_t count) {
    for (Profile::Member* member : members_) member->lost_by_recorder = count;
  }

 private:
  std::span<Profile::Member* const> members_;
  const AddressSpace& space_;
};

}  // namespace alloctrace::model

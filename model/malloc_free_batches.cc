// The model's hot path: routes mallocs and frees to HeapTracker::record_malloc and record_free.
// Each call needs a block slot, a cached stack and a row. All three are likely cache misses, and
// the row is known only from one of the others. So a group of calls prefetches each of them in
// turn, and the misses overlap.
#include <algorithm>
#include <array>

#include "model/model.h"

namespace alloctrace::model {
namespace {

constexpr size_t kCallsInGroup = 32;

// No heap call adds or removes a member or an address space.
struct RoutedCall {
  const HeapCall* call;
  std::span<Profile::Member* const> members;
  const AddressSpace* space;
  uint64_t stack_hash;

  const Free* freed() const { return std::get_if<Free>(&call->what); }
  const Allocation* allocation() const { return std::get_if<Allocation>(&call->what); }
  PlacedStack stack() const { return {*space, call->stack, stack_hash}; }
};

// A prefetch that misses the TLB holds up what follows, so they must be close together to overlap.
void prefetch_blocks(std::span<const RoutedCall> group) {
  for (const RoutedCall& each : group) {
    const BlockKey block = std::visit([](const auto& what) { return what.block; }, each.call->what);
    for (const Profile::Member* member : each.members) member->tracker.prefetch_block(block);
  }
}

void prefetch_stacks(std::span<RoutedCall> group) {
  for (RoutedCall& each : group) {
    if (each.freed() != nullptr || each.members.empty()) continue;
    each.stack_hash = PlacedStack::hash_of(*each.space, each.call->stack);
    for (const Profile::Member* member : each.members)
      member->profile->prefetch_stack(each.stack());
  }
}

void prefetch_rows(std::span<const RoutedCall> group) {
  for (const RoutedCall& each : group) {
    for (const Profile::Member* member : each.members) {
      if (each.freed() == nullptr) {
        member->profile->prefetch_row(*member, each.stack());
      } else if (!each.freed()->latest_of_thread) {  // or its row is at hand
        member->tracker.prefetch_row_of(each.freed()->block);
      }
    }
  }
}

void apply_group(std::span<const RoutedCall> group) {
  for (const RoutedCall& each : group) {
    const EventContext& caller = each.call->caller;
    for (Profile::Member* member : each.members) {
      member->tracker.advance(caller.time_ns);
      if (const Free* freed = each.freed()) {
        if (member->takes(freed->block)) member->tracker.record_free(caller.thread, *freed);
      } else if (member->takes_heap) {
        member->profile->record_malloc(*member, caller.thread, *each.allocation(), each.stack());
      }
    }
  }
}

}  // namespace

void Model::record_heap_calls(std::span<const HeapCall> calls) {
  std::array<RoutedCall, kCallsInGroup> routed;
  RoutedCall last{};
  while (!calls.empty()) {
    const std::span<RoutedCall> group(routed.data(), std::min(calls.size(), routed.size()));
    for (size_t i = 0; i < group.size(); ++i) {
      if (last.call == nullptr || last.call->caller.image != calls[i].caller.image) {
        const Image* image = find(calls[i].caller.image);
        last = {};
        if (image != nullptr && !image->ended)
          last = {.members = image->members, .space = &spaces_.of(image->pid)};
      }
      last.call = &calls[i];
      group[i] = last;
    }
    prefetch_blocks(group);
    prefetch_stacks(group);
    prefetch_rows(group);
    apply_group(group);
    calls = calls.subspan(group.size());
  }
}

void Model::record_malloc(const EventContext& caller, const Allocation& allocation,
                          const RawStack& stack) {
  const HeapCall call{caller, allocation, stack};
  record_heap_calls({&call, 1});
}

}  // namespace alloctrace::model

// The model's busiest path. A heap call needs its block's slot, its stack's note and a row, each of
// which is likely to be out of the cache, and the row is known only from one of the others. So a
// group of calls takes each step together, and their waits overlap.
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

  const Release* release() const { return std::get_if<Release>(&call->what); }
  const Allocation* allocation() const { return std::get_if<Allocation>(&call->what); }
  PlacedStack stack() const { return {*space, call->stack, stack_hash}; }
};

// A prefetch that misses the TLB holds up what follows, so they must be close together to overlap.
void prefetch_blocks(std::span<const RoutedCall> group) {
  for (const RoutedCall& each : group) {
    const BlockKey block = std::visit([](const auto& what) { return what.block; }, each.call->what);
    for (const Profile::Member* member : each.members) member->ledger.prefetch_block(block);
  }
}

void prefetch_stacks(std::span<RoutedCall> group) {
  for (RoutedCall& each : group) {
    if (each.release() != nullptr || each.members.empty()) continue;
    each.stack_hash = PlacedStack::hash_of(*each.space, each.call->stack);
    for (const Profile::Member* member : each.members)
      member->profile->prefetch_stack(each.stack());
  }
}

void prefetch_rows(std::span<const RoutedCall> group) {
  for (const RoutedCall& each : group) {
    for (const Profile::Member* member : each.members) {
      if (each.release() == nullptr) {
        member->profile->prefetch_row(*member, each.stack());
      } else if (!each.release()->latest_of_thread) {  // or its row is at hand
        member->ledger.prefetch_row_of(each.release()->block);
      }
    }
  }
}

void apply_group(std::span<const RoutedCall> group) {
  for (const RoutedCall& each : group) {
    const EventContext& caller = each.call->caller;
    for (Profile::Member* member : each.members) {
      member->ledger.advance(caller.time_ns);
      if (const Release* release = each.release()) {
        if (member->takes(release->block)) member->ledger.release(caller.thread, *release);
      } else if (member->takes_heap) {
        member->profile->allocate(*member, caller.thread, *each.allocation(), each.stack());
      }
    }
  }
}

}  // namespace

void Model::call_heap(std::span<const HeapCall> calls) {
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

void Model::allocate(const EventContext& caller, const Allocation& allocation,
                     const RawStack& stack) {
  const HeapCall call{caller, allocation, stack};
  call_heap({&call, 1});
}

void Model::release(const EventContext& caller, const Release& release) {
  const HeapCall call{caller, release};
  call_heap({&call, 1});
}

}  // namespace alloctrace::model

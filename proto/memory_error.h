#pragma once

#include <array>
#include <optional>
#include <vector>

#include "proto/recording.pb.h"

namespace alloctrace::proto {

enum ErrorStack { kSeenStack, kFreeStack, kAllocationStack, kOriginStack, kErrorStacks };

inline std::array<std::optional<uint32_t>, kErrorStacks> stack_slots_of(const MemoryError& error) {
  const auto slot = [](bool has, uint32_t stack) {
    return has ? std::optional(stack) : std::nullopt;
  };
  return {slot(error.has_stack(), error.stack()), slot(error.has_free_stack(), error.free_stack()),
          slot(error.has_allocation_stack(), error.allocation_stack()),
          slot(error.has_origin_stack(), error.origin_stack())};
}

// Those that it has.
inline std::vector<uint32_t> stacks_of(const MemoryError& error) {
  std::vector<uint32_t> stacks;
  for (const std::optional<uint32_t>& slot : stack_slots_of(error)) {
    if (slot) stacks.push_back(*slot);
  }
  return stacks;
}

}  // namespace alloctrace::proto

// When memory outside the heap is a real share of a process. Reports and metrics both ask here.
#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/recording.pb.h"

namespace alloctrace::proto {

inline constexpr uint64_t kLeastMissingBytes = uint64_t{16} << 20;
inline constexpr uint64_t kLeastMissingPercent = 20;
// Every process has a little memory from before its probes, in its libraries' data and its stack.
inline constexpr uint64_t kNegligibleOneIn = 20;

// Stacks and code are no heap, so the heap views do not miss them.
inline bool may_be_heap(const OutsideHeap& part) {
  return part.kind() != OutsideHeap::KIND_THREAD_STACKS &&
         part.kind() != OutsideHeap::KIND_GENERATED_CODE;
}

inline bool is_real_share(uint64_t bytes, uint64_t anonymous_bytes) {
  return bytes >= kLeastMissingBytes && bytes / kLeastMissingPercent >= anonymous_bytes / 100;
}

// How much of `anonymous_bytes`, which the process has now, the heap views lack.
template <class Parts>
uint64_t missing_bytes(const Parts& parts, uint64_t anonymous_bytes) {
  uint64_t missing = 0;
  for (const OutsideHeap& part : parts) {
    if (may_be_heap(part) && is_real_share(part.bytes(), anonymous_bytes))
      missing += std::min(part.bytes(), anonymous_bytes - missing);
  }
  return missing;
}

}  // namespace alloctrace::proto

#pragma once

#include <algorithm>
#include <cstdint>

namespace alloctrace::proto {

inline constexpr uint64_t kMostNsToDie = 10'000'000'000;

// How long a process that has given up may take to write a core and to unmap what it holds.
constexpr uint64_t ns_to_die(uint64_t held_bytes) {
  constexpr uint64_t kLeastNs = 2'000'000'000;
  constexpr uint64_t kNsPerByte = 4;
  return kLeastNs + std::min(held_bytes, (kMostNsToDie - kLeastNs) / kNsPerByte) * kNsPerByte;
}

}  // namespace alloctrace::proto

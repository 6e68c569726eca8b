#pragma once

#include <cstdint>
#include <ctime>

namespace alloctrace {

inline uint64_t clock_ns(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(now.tv_nsec);
}

// The clock of BPF events and perf records.
inline uint64_t monotonic_ns() { return clock_ns(CLOCK_MONOTONIC); }
inline uint64_t unix_ns() { return clock_ns(CLOCK_REALTIME); }

}  // namespace alloctrace

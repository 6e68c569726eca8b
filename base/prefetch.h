#pragma once

#include <cstdint>

#include "base/arch.h"

namespace alloctrace {

// Starts to bring in the cache line that lies `bytes` past `start`. It need not be mapped.
inline void prefetch_line(const void* start, uintptr_t bytes = 0) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(start) + bytes));
  asm volatile("");  // GCC drops calls to a function that only prefetches
}

}  // namespace alloctrace

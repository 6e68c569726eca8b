#pragma once

#include <algorithm>
#include <cstdint>

#include "analysis/leaks/process_memory.h"

namespace alloctrace::leaks {

struct HeapBlock {
  // The stack of a block from before a fork. Pointers are followed through it, but only the
  // parent reports it.
  static constexpr uint32_t kInherited = UINT32_MAX;

  uint64_t address = 0;
  uint64_t bytes = 0;
  uint32_t stack = kInherited;

  MemoryRange contents() const { return {address, address + bytes}; }
  // An empty block can be pointed to as well.
  MemoryRange extent() const { return {address, address + std::max<uint64_t>(bytes, 1)}; }
};

}  // namespace alloctrace::leaks

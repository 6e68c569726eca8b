// Memory that glibc's malloc keeps for itself, where pointers say nothing about the program. It is
// known by its shape, so a stripped or static libc is no obstacle.
#pragma once

#include <vector>

#include "analysis/leaks/process_memory.h"

namespace alloctrace::leaks {

struct GlibcHeaps {
  // The main arena's state, its part of the brk heap, and the other arenas.
  std::vector<MemoryRange> ranges;
  bool complete = true;  // false if brk failed, and the main arena went on in plain mappings
};
GlibcHeaps find_glibc_heaps(ProcessMemory& memory);

}  // namespace alloctrace::leaks

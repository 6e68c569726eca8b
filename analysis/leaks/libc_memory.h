// Memory that the C library keeps for itself, where pointers say nothing about the program. It is
// known by its shape, so a stripped or static libc is no obstacle.
#pragma once

#include <vector>

#include "analysis/leaks/process_memory.h"
#include "analysis/leaks/thread_state.h"

namespace alloctrace::leaks {

struct GlibcHeaps {
  std::vector<MemoryRange>
      ranges;            // the main arena's state, its part of the brk heap, the other arenas
  bool complete = true;  // false if brk failed, and the main arena went on in plain mappings
};
GlibcHeaps find_glibc_heaps(ProcessMemory& memory);

// The part of a thread's stack that returned calls have left behind. Empty if it runs on a stack
// whose extent is unknown, such as a coroutine's.
MemoryRange unused_stack(const ProcessMemory& memory, const ThreadState& thread);

// Slots in the frames of glibc's exit() that it need not write. They lie where the variables of
// main() were, and would keep its last leaks reachable.
std::vector<MemoryRange> gaps_in_exit_frames(const ProcessMemory& memory,
                                             const ThreadState& thread);

}  // namespace alloctrace::leaks

// Parts of a thread's stack that hold only stale values. Finding them takes knowledge of libc's
// frames and thread descriptors, so each architecture implements this in a file of its own.
#pragma once

#include <vector>

#include "analysis/leaks/process_memory.h"
#include "analysis/leaks/thread_state.h"

namespace alloctrace::leaks {

// The part of a thread's stack that returned calls have left behind. Empty if it runs on a stack
// whose extent is unknown, such as a coroutine's.
MemoryRange unused_stack(const ProcessMemory& memory, const ThreadState& thread);

// Slots in the frames of glibc's exit() that it need not write. They lie where the variables of
// main() were, and would keep its last leaks reachable.
std::vector<MemoryRange> gaps_in_exit_frames(const ProcessMemory& memory,
                                             const ThreadState& thread);

}  // namespace alloctrace::leaks

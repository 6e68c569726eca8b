// Which memory a walk may read. A frame pointer in code without unwind rules can hold anything, and
// a fault here would kill the program.
#pragma once

#include "inprocess/recorder/thread_state.h"

#pragma GCC visibility push(hidden)

// Takes in `sp`, if that is on the thread's own stack.
void extend_own_stack(uintptr_t sp);

// Asks the kernel. Not for a confined process.
bool is_readable_page(uintptr_t page);

#pragma GCC visibility pop

static inline bool is_on_own_stack(uintptr_t address) {
  const struct stack_bounds* own = &this_thread()->stack;
  return address >= own->low && address < own->high;
}

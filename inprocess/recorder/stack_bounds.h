// Which memory a walk may read. A frame pointer in code without unwind rules can hold anything, and
// a fault here would kill the program.
#pragma once

#include "inprocess/recorder/session.h"

// Part of the thread's own stack, which stays mapped for as long as the thread lives.
struct stack_bounds {
  uintptr_t low, high;
  uintptr_t hole;  // an unreadable page below `low`, so anything below it is another stack
};

#pragma GCC visibility push(hidden)

extern _Thread_local struct stack_bounds own_stack;

// Call it on the main thread, before any other.
void note_main_stack(void);

// Takes in `sp`, if that is on the thread's own stack.
void extend_own_stack(uintptr_t sp);

// Asks the kernel. Not for a confined process.
bool is_readable_page(uintptr_t page);

#pragma GCC visibility pop

static inline bool is_on_own_stack(uintptr_t address) {
  return address >= own_stack.low && address < own_stack.high;
}

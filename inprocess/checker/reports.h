// Sends the checker's findings; abi/heap_errors.h has the overview.
#pragma once

#include "inprocess/checker/blocks.h"

// A hooked call, whose stack is taken when it is first needed.
struct checked_call {
  const struct call_frame* frame;
  unsigned index;
  const struct heap_hook* hook;
  __u32 stack;
};

#pragma GCC visibility push(hidden)

bool create_stack_keys(void);

// 0 if the tracer cannot be told.
__u32 stack_key_of(struct checked_call* call);

// Adds the call's stack and, unless `block` is 0, what its header has.
void report_error(struct checked_call* call, uintptr_t block, struct heap_error error);

// Reports what has been written around the block, or into a freed one. False if its header is lost.
bool report_damage(struct checked_call* call, uintptr_t block, enum heap_error_moment moment);

#pragma GCC visibility pop

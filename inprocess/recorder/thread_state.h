// What the recorder keeps for each thread.
#pragma once

#include "inprocess/recorder/session.h"

struct ring_cursor {
  __u64 position;  // no earlier slot is empty
  __u64 end;       // the tracer had emptied the slots before this one for their next lap
  __u32 ring_number;
};

// Part of the thread's own stack, which stays mapped for as long as the thread lives.
struct stack_bounds {
  uintptr_t low, high;
  uintptr_t hole;  // an unreadable page below `low`, so anything below it is another stack
};

struct thread_state {
  __u64 drawn_for;        // `owner` plus the session's number, when the next two hold
  __u64 bytes_to_sample;  // up to and including the next chosen one
  __u32 due_for;          // whom that byte is chosen for
  __u32 number;
  __u64 random;
  uintptr_t owner;  // the thread's pointer, in an injected recorder

  const struct heap_hook* outer;  // the latest to be entered, unless it has returned
  uintptr_t outer_frame;
  __u32 results;  // of allocating calls, so far
  __u32 calls;
  uintptr_t last_allocated;        // disguised; 0 once it has been freed
  __u64 bytes_to_sample_then;      // any allocation since has changed bytes_to_sample
  uintptr_t last_freed;            // disguised
  __u64 new_bytes, new_alignment;  // see note_aligned_new()

  struct ring_cursor cursor;
  struct stack_bounds stack;
};

#if INJECTED
#include "inprocess/injected/thread_table.h"
#else
extern _Thread_local struct thread_state own_thread __attribute__((visibility("hidden")));

static inline struct thread_state* this_thread(void) { return &own_thread; }
#endif

// Choosing blocks by a Poisson process over the bytes that each thread allocates. The recorder and
// an injected sampler each have their own interval, and share one countdown.
#pragma once

#include "inprocess/recorder/thread_state.h"
#include "inprocess/sampled_blocks.h"

enum { FOR_RECORDER = 1, FOR_SAMPLER = 2, FOR_BOTH = 3 };

#pragma GCC visibility push(hidden)

unsigned choose_slowly(struct thread_state* thread, __u64 bytes);

#pragma GCC visibility pop

static inline __u32 sampler_interval(void) {
#if INJECTED
  return LOAD(injected_header.sampler_bytes);
#else
  return 0;
#endif
}

static inline bool chooses_blocks(void) { return INJECTED || session.sample_bytes != 0; }

// Counts the bytes, and returns whom the block is chosen for. inprocess/arch/*/injected.c has the
// quick part again.
static inline unsigned choose_block(struct thread_state* thread, __u64 bytes) {
  if (!chooses_blocks()) return 0;
  if (bytes == 0) bytes = 1;
  if (UNLIKELY(thread->drawn_for != thread->owner + session.number ||
               bytes >= thread->bytes_to_sample)) {
    return choose_slowly(thread, bytes);
  }
  thread->bytes_to_sample -= bytes;
  return 0;
}

// A choice is a block's size << 2 | whom it is chosen for, or UNKNOWN_BYTES.
static inline void keep_choice(uintptr_t block, size_t choice) {
  if (choice != UNKNOWN_BYTES) add_sampled_block((void*)block, choice);
}

// 0 for a block that was not chosen.
static inline size_t take_choice(uintptr_t block) {
  return chooses_blocks() && may_be_sampled((void*)block) ? take_sampled_block((void*)block) : 0;
}

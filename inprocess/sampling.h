// Choosing blocks by a Poisson process over the bytes that each thread allocates, and firing the
// probes for them.
#pragma once

#include "inprocess/sampled_blocks.h"

struct countdown {
  size_t bytes;  // up to and including the next sampled one; 0 before the first draw
  size_t draws;  // in units that are larger than any gap
};
extern _Thread_local struct countdown countdown __attribute__((visibility("hidden")));

// Changes whenever the thread counts any bytes.
static inline size_t progress(void) { return countdown.draws - countdown.bytes; }

// Counts the bytes, unless the sampled byte may be among them.
static inline bool passes_unsampled(size_t bytes) {
  if (__builtin_expect(bytes >= countdown.bytes, 0)) return false;
  countdown.bytes -= bytes;
  return true;
}

// For a request that did not pass. `block` is null if it was refused.
void sample_block(void* block, size_t bytes);

// Counts a block that the next allocator returned, unless there was progress() since `before` the
// call: it then got the block from one of our own functions, as the C++ library's operator new does
// from malloc. A flag would do as well, but an exception would leave it set.
static inline void* counted(void* block, size_t bytes, size_t before) {
  if (block && progress() == before && !passes_unsampled(bytes)) sample_block(block, bytes);
  return block;
}

// Call it before the block is released, since another thread may then get its address. Returns what
// take_sampled_block() does.
size_t end_sample(void* block);

static inline size_t end_if_sampled(void* block) {
  return may_be_sampled(block) ? end_sample(block) : 0;
}

// Undoes end_sample(), which returned `bytes`, for a block that a failed realloc left alone.
void restore_sample(void* block, size_t bytes);

// Before a fork, so that the child does not choose as its siblings do.
void count_fork(void);

// Makes the calling thread read the interval and seed itself again.
void restart_sampling(void);

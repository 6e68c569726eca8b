// The set of sampled blocks that are live, which tells `free` whether to fire its probe.
//
//   filter    one counter for each hash of an address; zero ends the search, and nearly always does
//   table     the address and size of each block, in a hash table of fixed size
//   overflow  one bit for each hash, set for good when the table has no room for a block
//
// A block in the overflow bitmap cannot be told from others with its hash, so the probe fires for
// them all. The tracer ignores those that were never sampled: a full table costs time, and the
// figures stay right.
//
// All three are static, because growing would take a system call that the program's seccomp filter
// may forbid. They are small, because RLIMIT_AS, mlockall and strict overcommit charge for memory
// that is never touched. No lock is taken, so a fork or a signal can come at any moment.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { FILTER_BITS = 18 };

// How many sampled blocks have each hash.
extern _Atomic uint8_t block_filter[1 << FILTER_BITS] __attribute__((visibility("hidden")));

// Neighbouring blocks share the filter's cache lines.
static inline size_t filter_slot(const void* block) {
  const uintptr_t address = (uintptr_t)block;
  return (address ^ address >> FILTER_BITS) >> 4 & ((1 << FILTER_BITS) - 1);
}

// Never false for a block that was added.
static inline bool may_be_sampled(const void* block) {
  const uint8_t count =
      atomic_load_explicit(&block_filter[filter_slot(block)], memory_order_relaxed);
  return __builtin_expect(count != 0, 0);
}

// A stored pointer would keep a leaked block reachable for leak checkers and garbage collectors.
static inline uintptr_t disguised(const void* block) { return ~(uintptr_t)block; }

void add_sampled_block(const void* block, size_t bytes);

#define UNKNOWN_BYTES SIZE_MAX

// Removes the block and returns its size: 0 if it was not sampled, and UNKNOWN_BYTES if it may be
// one that the table had no room for.
size_t take_sampled_block(const void* block);

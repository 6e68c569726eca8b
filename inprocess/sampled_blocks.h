// The sampled blocks that are live. It takes no lock, so a fork or a signal can come at any moment.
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

// Never false for a block that was added or flagged.
static inline bool may_be_sampled(const void* block) {
  const uint8_t count =
      atomic_load_explicit(&block_filter[filter_slot(block)], memory_order_relaxed);
  return __builtin_expect(count != 0, 0);
}

// Makes may_be_sampled() true for good, without adding the block.
void flag_block(const void* block);

// False if there is no memory to keep it in.
bool add_sampled_block(const void* block, size_t bytes);

// Returns the block's size, or 0 if it was not there.
size_t take_sampled_block(const void* block);

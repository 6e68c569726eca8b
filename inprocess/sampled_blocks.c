#include "inprocess/sampled_blocks.h"

// A block may lie in a few slots of the small table, and then in more of the large one. Most
// processes therefore never touch the large table's pages.
enum {
  SMALL_BITS = 11,
  SMALL_PROBES = 4,
  LARGE_BITS = 16,
  MAX_PROBES = SMALL_PROBES + 32,
  OVERFLOW_BITS = 20,
};

struct slot {
  _Atomic uintptr_t block;  // disguised; 0 in a free slot
  size_t bytes;
};

_Atomic uint8_t block_filter[1 << FILTER_BITS];

static struct slot small_table[1 << SMALL_BITS];
static struct slot large_table[1 << LARGE_BITS];

// A search cannot stop at a free slot, which may have been in use when the block was added. It
// stops after the most slots that any addition has tried.
static _Atomic unsigned longest_probe;

static _Atomic uint8_t overflow[(1 << OVERFLOW_BITS) / 8];

static size_t hash(const void* block, int bits) {
  return (uintptr_t)block * 0x9e3779b97f4a7c15 >> (64 - bits);
}

static struct slot* slot_at(const void* block, unsigned probe) {
  return probe < SMALL_PROBES ? &small_table[hash(block, SMALL_BITS) ^ probe]
                              : &large_table[hash(block, LARGE_BITS) ^ (probe - SMALL_PROBES)];
}

static struct slot* find_slot(const void* block) {
  const unsigned probes = longest_probe;
  for (unsigned probe = 0; probe < probes; ++probe) {
    struct slot* slot = slot_at(block, probe);
    if (slot->block == disguised(block)) return slot;
  }
  return NULL;
}

static struct slot* claim_slot(const void* block) {
  for (unsigned probe = 0; probe < MAX_PROBES; ++probe) {
    struct slot* slot = slot_at(block, probe);
    uintptr_t none = 0;
    if (slot->block || !atomic_compare_exchange_strong(&slot->block, &none, disguised(block))) {
      continue;
    }
    unsigned longest = longest_probe;
    while (longest <= probe && !atomic_compare_exchange_weak(&longest_probe, &longest, probe + 1)) {
    }
    return slot;
  }
  return NULL;
}

// A count that has reached its limit stays there, since it no longer knows how many it stands for.
static void count_in_filter(const void* block, int change) {
  _Atomic uint8_t* counter = &block_filter[filter_slot(block)];
  uint8_t count = *counter;
  while (count != UINT8_MAX && !atomic_compare_exchange_weak(counter, &count, count + change)) {
  }
}

static void add_to_overflow(const void* block) {
  const size_t bit = hash(block, OVERFLOW_BITS);
  overflow[bit / 8] |= 1 << bit % 8;
  block_filter[filter_slot(block)] = UINT8_MAX;
}

static bool may_have_overflowed(const void* block) {
  const size_t bit = hash(block, OVERFLOW_BITS);
  return block_filter[filter_slot(block)] == UINT8_MAX && (overflow[bit / 8] >> bit % 8 & 1);
}

void add_sampled_block(const void* block, size_t bytes) {
  // It is there already if it was freed in a way that the library cannot see.
  struct slot* slot = may_be_sampled(block) ? find_slot(block) : NULL;
  if (!slot) {
    slot = claim_slot(block);
    if (!slot) return add_to_overflow(block);
    count_in_filter(block, 1);
  }
  slot->bytes = bytes;
}

size_t take_sampled_block(const void* block) {
  if (!block) return 0;
  struct slot* slot = find_slot(block);
  if (!slot) return may_have_overflowed(block) ? UNKNOWN_BYTES : 0;
  const size_t bytes = slot->bytes;
  slot->block = 0;
  count_in_filter(block, -1);
  return bytes;
}

// The blocks that the checker hands out. Each lies inside one of the allocator's:
//
//   [distance]  header  redzone  the program's bytes  redzone
//                16      16                            16
//
// A bitmap has a bit for the start of each, live or in the quarantine. So any pointer can be judged
// without being read, and no lock is needed. The header has a checksum, since the program may have
// overwritten it.
#pragma once

#include "abi/heap_errors.h"
#include "inprocess/recorder/session.h"

enum {
  BLOCK_ALIGNMENT = 16,
  REDZONE_BYTES = 16,
  BLOCK_OVERHEAD_BYTES = 48,
  // Only so much of a block is filled, or a large one that is hardly used would all come into RAM.
  MOST_FILLED_BYTES = 256 << 10,
  BLOCK_SIZE_BITS = 40,
};

enum block_state { BLOCK_LIVE, BLOCK_BEING_FREED, BLOCK_FREED };

union block_facts {
  __u64 word;
  struct {
    __u64 bytes : BLOCK_SIZE_BITS;
    __u64 checksum : 18;
    __u64 has_distance : 1;  // to the allocator's block, for an alignment above 16
    __u64 is_damaged : 1;    // the allocator's own records may be too, so it never gets it back
    __u64 family : 2;
    __u64 state : 2;
  };
};

struct block_header {
  __u32 allocated, freed;  // keys of stacks
  union block_facts facts;
};

static inline struct block_header* header_of(uintptr_t block) {
  return (struct block_header*)(block - REDZONE_BYTES) - 1;
}

static inline size_t filled_bytes(size_t bytes) {
  return bytes < MOST_FILLED_BYTES ? bytes : MOST_FILLED_BYTES;
}

#pragma GCC visibility push(hidden)

bool create_block_bitmap(void);

// Makes a block in `memory`, which has room for `bytes`, the overhead and any larger alignment. 0
// if the bitmap cannot grow.
uintptr_t make_block(uintptr_t memory, size_t bytes, size_t alignment, __u32 stack);

bool is_block(uintptr_t address);

// False if the header has been overwritten.
bool read_facts(uintptr_t block, union block_facts* facts);

// Takes it out of the bitmap, and returns the allocator's block. That is 0, and nothing has
// changed, while any thread is between the next two calls.
uintptr_t unmake_block(uintptr_t block);

// Takes it out of the bitmap for good. The allocator never gets it back.
void forget_block(uintptr_t block);

// Between these, no block that the bitmap has shown is given back to the allocator.
void begin_inspecting_blocks(void);
void end_inspecting_blocks(void);

// The block whose bytes hold `address`, if it begins at most 1 MiB before; otherwise 0.
uintptr_t find_block(uintptr_t address, union block_facts* facts);
void for_each_block(void (*visit)(uintptr_t block, void* context), void* context);

// Fills in the kind, the offset and the bytes of the first damage to a redzone or, if the block is
// freed, its contents. It repairs that, so the next call finds the next. False if there is none.
bool take_damage(uintptr_t block, union block_facts facts, struct heap_error* error);
void fill_as_freed(uintptr_t block, size_t bytes);

#pragma GCC visibility pop

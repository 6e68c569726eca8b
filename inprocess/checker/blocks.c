#include "inprocess/checker/blocks.h"

#include <string.h>
#include <sys/syscall.h>

enum {
  ADDRESS_BITS = 47,
  LEAF_BITS = 28,  // of the addresses that one part of the bitmap covers
  WORD_SPAN = 64 * BLOCK_ALIGNMENT,
  LEAF_WORDS = (1 << LEAF_BITS) / WORD_SPAN,
  MAX_LEAVES = 1 << 14,
  FARTHEST_START = 1 << 20,
  // Neither is a likely byte of a number or a text, and eight of them are no address.
  REDZONE_BYTE = 0xfb,
  FREED_BYTE = 0xdd,
};

// An open-addressed table. An entry is the leaf's number plus 1 << 35 | the page of its words,
// which a leak scan does not take for a pointer.
static __u64* leaves;

enum { LEAF_PAGE_BITS = 35 };

bool create_block_bitmap(void) {
  leaves = map_private(MAX_LEAVES * sizeof *leaves);
  return leaves != NULL;
}

static __u64* words_of(__u64 entry) {
  return (__u64*)(entry % (1ULL << LEAF_PAGE_BITS) * PAGE_BYTES);
}

static __u64 add_leaf(__u64* slot, __u64 name) {
  void* words = map_private(LEAF_WORDS * sizeof(__u64));
  if (!words) return 0;
  const __u64 entry = name << LEAF_PAGE_BITS | (uintptr_t)words / PAGE_BYTES;
  __u64 present = 0;
  if (__atomic_compare_exchange_n(slot, &present, entry, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
    return entry;
  raw_syscall(SYS_munmap, (long)words, LEAF_WORDS * sizeof(__u64), 0, 0, 0, 0);
  return present;
}

// Null if no block has ever begun near it.
static __u64* find_word(uintptr_t address, bool adds) {
  if (address >> ADDRESS_BITS) return NULL;
  const __u64 name = (address >> LEAF_BITS) + 1;
  for (size_t probe = 0; probe < MAX_LEAVES; ++probe) {
    __u64* slot = &leaves[(name + probe) % MAX_LEAVES];
    __u64 entry = LOAD(*slot);
    if (!entry && adds) entry = add_leaf(slot, name);
    if (!entry) break;
    if (entry >> LEAF_PAGE_BITS == name) return &words_of(entry)[address / WORD_SPAN % LEAF_WORDS];
  }
  return NULL;
}

static __u64 bit_of(uintptr_t address) { return 1ULL << address / BLOCK_ALIGNMENT % 64; }

static __u64 checksum_of(uintptr_t block, union block_facts facts) {
  const __u64 distance = facts.has_distance ? ((const __u64*)header_of(block))[-1] : 0;
  const __u64 fixed = (__u64)facts.bytes << 1 | facts.has_distance;
  return mix_into(mix_into(block + distance, fixed), header_of(block)->allocated) >> 46;
}

uintptr_t make_block(uintptr_t memory, size_t bytes, size_t alignment, __u32 stack) {
  union block_facts facts = {.bytes = bytes, .has_distance = alignment > BLOCK_ALIGNMENT};
  uintptr_t block = memory + sizeof(struct block_header) + REDZONE_BYTES;
  if (facts.has_distance) {
    block = (block + alignment) & -alignment;
    ((__u64*)header_of(block))[-1] = block - memory;
  }
  __u64* word = find_word(block, true);
  if (!word) return 0;
  *header_of(block) = (struct block_header){.allocated = stack};
  facts.checksum = checksum_of(block, facts);
  header_of(block)->facts = facts;
  memset((void*)(block - REDZONE_BYTES), REDZONE_BYTE, REDZONE_BYTES);
  memset((void*)(block + bytes), REDZONE_BYTE, REDZONE_BYTES);
  __atomic_fetch_or(word, bit_of(block), __ATOMIC_SEQ_CST);
  return block;
}

bool is_block(uintptr_t address) {
  const __u64* word = address % BLOCK_ALIGNMENT ? NULL : find_word(address, false);
  return word && LOAD(*word) & bit_of(address);
}

bool read_facts(uintptr_t block, union block_facts* facts) {
  facts->word = LOAD(header_of(block)->facts.word);
  return facts->checksum == checksum_of(block, *facts);
}

void forget_block(uintptr_t block) {
  __atomic_fetch_and(find_word(block, false), ~bit_of(block), __ATOMIC_SEQ_CST);
}

// A thread that begins after the bit is cleared does not see the block, and one that began before
// has been counted.
uintptr_t unmake_block(uintptr_t block) {
  forget_block(block);
  if (__atomic_load_n(&session.process->inspecting_threads, __ATOMIC_SEQ_CST) > 0) {
    __atomic_fetch_or(find_word(block, false), bit_of(block), __ATOMIC_SEQ_CST);
    return 0;
  }
  const struct block_header* header = header_of(block);
  return header->facts.has_distance ? block - ((const __u64*)header)[-1] : (uintptr_t)header;
}

void begin_inspecting_blocks(void) { ADD(session.process->inspecting_threads, 1); }
void end_inspecting_blocks(void) { ADD(session.process->inspecting_threads, -1); }

uintptr_t find_block(uintptr_t address, union block_facts* facts) {
  const uintptr_t first = address & -(uintptr_t)WORD_SPAN;
  const __u64* word = NULL;
  for (uintptr_t span = first; first - span <= FARTHEST_START; span -= WORD_SPAN) {
    const bool is_new_leaf = span == first || span / WORD_SPAN % LEAF_WORDS == LEAF_WORDS - 1;
    word = is_new_leaf ? find_word(span, false) : word - 1;
    if (!word) {
      span &= -((uintptr_t)1 << LEAF_BITS);
      continue;
    }
    const __u64 bits = LOAD(*word) & (span == first ? bit_of(address) * 2 - 1 : ~0ULL);
    if (!bits) continue;
    const uintptr_t block = span + (uintptr_t)(63 - __builtin_clzll(bits)) * BLOCK_ALIGNMENT;
    return read_facts(block, facts) && address - block < facts->bytes ? block : 0;
  }
  return 0;
}

void for_each_block(void (*visit)(uintptr_t block, void* context), void* context) {
  for (size_t slot = 0; slot < MAX_LEAVES; ++slot) {
    const __u64 entry = LOAD(leaves[slot]);
    for (size_t index = 0; entry && index < LEAF_WORDS; ++index) {
      const uintptr_t span = (((entry >> LEAF_PAGE_BITS) - 1) << LEAF_BITS) + index * WORD_SPAN;
      for (__u64 bits = LOAD(words_of(entry)[index]); bits; bits &= bits - 1)
        visit(span + (uintptr_t)__builtin_ctzll(bits) * BLOCK_ALIGNMENT, context);
    }
  }
}

static bool take_changes(uintptr_t block, __s64 from, size_t count, __u8 fill,
                         struct heap_error* error) {
  __u8* bytes = (__u8*)block + from;
  if (count == 0 || (bytes[0] == fill && memcmp(bytes, bytes + 1, count - 1) == 0)) return false;
  size_t first = 0, end = count;
  while (first < end && bytes[first] == fill) ++first;
  while (first < end && bytes[end - 1] == fill) --end;
  memset(bytes + first, fill, end - first);
  error->offset = from + (__s64)first;
  error->bytes = end - first;
  return first != end;
}

bool take_damage(uintptr_t block, union block_facts facts, struct heap_error* error) {
  if (take_changes(block, facts.bytes, REDZONE_BYTES, REDZONE_BYTE, error)) {
    error->kind = HEAP_WRITE_PAST_END;
  } else if (take_changes(block, -REDZONE_BYTES, REDZONE_BYTES, REDZONE_BYTE, error)) {
    error->kind = HEAP_WRITE_BEFORE_START;
  } else {
    error->kind = HEAP_WRITE_AFTER_FREE;
    return facts.state == BLOCK_FREED &&
           take_changes(block, 0, filled_bytes(facts.bytes), FREED_BYTE, error);
  }
  const union block_facts damaged = {.is_damaged = 1};
  __atomic_fetch_or(&header_of(block)->facts.word, damaged.word, __ATOMIC_SEQ_CST);
  return true;
}

void fill_as_freed(uintptr_t block, size_t bytes) {
  memset((void*)block, FREED_BYTE, filled_bytes(bytes));
}

// Stacks that have been sent, each with the words of memory that its walk depended on.
//
// A walk is a function of the words that it reads. So if a call comes with the same stack pointer
// and all those words are unchanged, its stack is the same, and checking that takes no unwind rule:
//
//   key      frame at 0x7f00, malloc
//   checks   [0x7f48] == parse+0x1d     a return address
//            [0x7f40] == 0x7fc0         parse's frame pointer, because its rule uses that
//            [0x7fc8] == main+0x41      ...
//   stack    7
//
// The checks are made in the walk's order, so each reads only what the walk would have read.
//
// All threads share the cache. Entries lie in a circular log, to which one thread adds at a time;
// any other goes without. A reader makes sure after each word that its entry has not been
// overwritten.
#pragma once

#include "inprocess/recorder/ring.h"

enum {
  CACHE_WORDS = 1 << 19,
  CACHE_SETS = 1 << 12,
  CACHE_WAYS = 8,
  ENTRY_HEADER_WORDS = 2,  // the key; the stack's number << 16 | the number of checks
  // A check is the expected value << 16 | the distance in words from the previous address. This
  // distance means that the value is the next address instead.
  FAR_ADDRESS = INT16_MIN,
};

// The same native stack runs any Python code. In place of a number, it has this bit and a hash.
#define PYTHON_STACK (1ULL << 47)

struct stack_cache {
  __u64 oldest;  // entries before this position of the log are gone
  __u64 end __attribute__((aligned(64)));
  // The position of an entry << 16 | part of its key's hash. Newest first.
  __u64 sets[CACHE_SETS][CACHE_WAYS] __attribute__((aligned(64)));
  __u64 log[CACHE_WORDS];
};

// An entry that is being written.
struct new_entry {
  __u64 *first, *next;  // `next` is null once it cannot be cached
  uintptr_t address;    // of the latest check
};

#pragma GCC visibility push(hidden)

#if INJECTED
extern struct stack_cache stack_cache[1];
#else
extern struct stack_cache* stack_cache;
bool create_stack_cache(void);
#endif

void forget_cached_stacks(void);

struct new_entry begin_entry(const struct call_frame* frame);
void add_check(struct new_entry* entry, uintptr_t address, __u64 value);
// `stack` is NO_STACK to drop the entry.
void end_entry(struct new_entry* entry, const struct call_frame* frame, unsigned hook, __u64 stack);

#pragma GCC visibility pop

// Code may have been unloaded between one capture and the next.
static inline __u64 cache_key(const struct call_frame* frame, unsigned hook) {
  return (INJECTED ? (__u64)session.ring_number << 55 : 0) | (uintptr_t)frame << 8 | hook;
}

static inline __u64 cache_hash(const struct call_frame* frame, unsigned hook) {
  return (cache_key(frame, hook) ^ frame->return_address) * 0x9e3779b97f4a7c15 >> 32;
}

static inline __u64* cache_set(__u64 hash) { return stack_cache->sets[(hash >> 16) % CACHE_SETS]; }

static inline __u64 verify_entry(const struct stack_cache* cache, __u64 position,
                                 const struct call_frame* frame, unsigned hook) {
  const __u64* word = &cache->log[position % CACHE_WORDS];
  if (LOAD(word[0]) != cache_key(frame, hook)) return NO_STACK;
  const __u64 header = LOAD(word[1]);
  const __u64* address = (const __u64*)frame;
  word += ENTRY_HEADER_WORDS;
  if (position < LOAD(cache->oldest)) return NO_STACK;
  for (const __u64* end = word + (uint16_t)header; word != end; ++word) {
    const __u64 check = LOAD(*word);
    if (UNLIKELY(position < LOAD(cache->oldest))) return NO_STACK;
    if (UNLIKELY((int16_t)check == FAR_ADDRESS)) {
      address = (const __u64*)(check >> 16);
      continue;
    }
    address += (int16_t)check;
    if (UNLIKELY(*(const volatile __u64*)address != check >> 16)) return NO_STACK;
  }
  return header >> 16;
}

// The number of the stack that this call has, or NO_STACK; but see PYTHON_STACK.
static inline __u64 find_cached_stack(const struct call_frame* frame, unsigned hook) {
  const __u64 hash = cache_hash(frame, hook);
  const __u64* set = cache_set(hash);
  bool has_prefetched = false;
  for (int way = 0; way < CACHE_WAYS; ++way) {
    const __u64 entry = LOAD(set[way]);
    if ((uint16_t)entry != (uint16_t)hash) continue;
    const __u64 stack = verify_entry(stack_cache, entry >> 16, frame, hook);
    if (stack != NO_STACK) return stack;
    for (int later = way + 1; later < CACHE_WAYS && !has_prefetched; ++later)
      __builtin_prefetch(&stack_cache->log[(set[later] >> 16) % CACHE_WORDS]);
    has_prefetched = true;
  }
  return NO_STACK;
}

#include "inprocess/recorder/stack_cache.h"

#include "abi/unwind_walk.h"

enum { MAX_ENTRY_WORDS = 3 * UNWIND_MAX_FRAMES };

#if INJECTED
struct stack_cache stack_cache[1];
#else
struct stack_cache* stack_cache;

bool create_stack_cache(void) {
  stack_cache = map_private(sizeof *stack_cache);
  return stack_cache != NULL;
}
#endif

static void forget_entries_before(__u64 position) {
  __u64 oldest = LOAD(stack_cache->oldest);
  while (oldest < position &&
         !__atomic_compare_exchange_n(&stack_cache->oldest, &oldest, position, true,
                                      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
  }
}

// An entry that is being added meanwhile has only code that is running, so it may stay.
void forget_cached_stacks(void) { forget_entries_before(LOAD(stack_cache->end)); }

// If a longjmp leaves the flag set, no more entries are added. That costs only time.
struct new_entry begin_entry(const struct call_frame* frame) {
  if (__atomic_exchange_n(&session.process->is_caching_stack, true, __ATOMIC_ACQUIRE))
    return (struct new_entry){NULL, NULL, 0};
  __u64 position = stack_cache->end;
  if (position % CACHE_WORDS > CACHE_WORDS - MAX_ENTRY_WORDS) {
    position += CACHE_WORDS - position % CACHE_WORDS;
    STORE(stack_cache->end, position);
  }
  // In steps, so that readers seldom lose the cache line.
  if (LOAD(stack_cache->oldest) + CACHE_WORDS < position + MAX_ENTRY_WORDS)
    forget_entries_before(position + CACHE_WORDS / 64 - CACHE_WORDS);
  __u64* first = &stack_cache->log[position % CACHE_WORDS];
  return (struct new_entry){first, first + ENTRY_HEADER_WORDS, (uintptr_t)frame};
}

void add_check(struct new_entry* entry, uintptr_t address, __u64 value) {
  if (!entry->next) return;
  if ((address | value) > RECORD_VALUE_MASK || entry->next + 2 > entry->first + MAX_ENTRY_WORDS) {
    entry->next = NULL;
    return;
  }
  intptr_t distance = (intptr_t)(address - entry->address) / (intptr_t)sizeof value;
  if (distance <= FAR_ADDRESS || distance > INT16_MAX) {
    STORE(*entry->next++, address << 16 | (uint16_t)FAR_ADDRESS);
    distance = 0;
  }
  STORE(*entry->next++, value << 16 | (uint16_t)distance);
  entry->address = address;
}

void end_entry(struct new_entry* entry, const struct call_frame* frame, unsigned hook,
               __u64 stack) {
  if (!entry->first) return;
  if (entry->next && stack != NO_STACK) {
    const __u64 words = entry->next - entry->first;
    // The key comes last, since an unused way leads to the log's first entry.
    STORE(entry->first[1], stack << 16 | (words - ENTRY_HEADER_WORDS));
    STORE(entry->first[0], cache_key(frame, hook));
    const __u64 hash = cache_hash(frame, hook);
    __u64* set = cache_set(hash);
    for (int way = CACHE_WAYS - 1; way > 0; --way) STORE(set[way], set[way - 1]);
    STORE(set[0], stack_cache->end << 16 | (uint16_t)hash);
    STORE(stack_cache->end, stack_cache->end + words);
  }
  STORE(session.process->is_caching_stack, false);
}

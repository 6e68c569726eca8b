#include "inprocess/checker/quarantine.h"

enum { MOST_BYTES = 8 << 20, MOST_BLOCKS = 1 << 15, SLOTS = 2 * MOST_BLOCKS };

// A slot's head is a block, and its tail what that weighs. The spare slots are for the threads that
// have added a block and have yet to take one out.
static struct word_pair* slots;
static __u64 added, taken;
static __s64 held_bytes;

bool create_quarantine(void) {
  slots = map_private(SLOTS * sizeof *slots);
  return slots != NULL;
}

static struct word_pair exchange(struct word_pair* slot, struct word_pair wanted) {
  for (;;) {
    const struct word_pair present = {LOAD(slot->head), LOAD(slot->tail)};
    if (!compare_and_swap_pair(slot, present, wanted)) continue;
    ADD(held_bytes, (__s64)(wanted.tail - present.tail));
    return present;
  }
}

// Returns what was in its slot, which is seldom anything.
static struct word_pair add(struct word_pair entry) {
  return exchange(&slots[ADD(added, 1) % SLOTS], entry);
}

// False if it has to wait.
static bool evict(struct checked_call* call, struct word_pair entry, void (*release)(uintptr_t)) {
  const uintptr_t block = entry.head;
  if (!block || !report_damage(call, block, FOUND_AFTER_QUARANTINE) ||
      header_of(block)->facts.is_damaged) {
    return true;
  }
  const uintptr_t memory = unmake_block(block);
  if (!memory) {
    add(entry);
    return false;
  }
  release(memory);
  return true;
}

// The newest stays however large it is, since a second free mostly comes at once.
void quarantine(struct checked_call* call, uintptr_t block, size_t bytes,
                void (*release)(uintptr_t)) {
  if (!evict(call, add((struct word_pair){block, bytes + BLOCK_OVERHEAD_BYTES}), release)) return;
  for (;;) {
    __u64 oldest = LOAD(taken);
    const __u64 count = LOAD(added) - oldest;
    if (count <= 1 || (count <= MOST_BLOCKS && LOAD(held_bytes) <= MOST_BYTES)) return;
    if (__atomic_compare_exchange_n(&taken, &oldest, oldest + 1, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST) &&
        !evict(call, exchange(&slots[oldest % SLOTS], (struct word_pair){0, 0}), release)) {
      return;
    }
  }
}

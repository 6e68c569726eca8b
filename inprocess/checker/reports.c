#include "inprocess/checker/reports.h"

#include <string.h>

#include "inprocess/recorder/stack_cache.h"
#include "inprocess/recorder/unwind.h"
#include "inprocess/recorder/waiting.h"

// For each ID, the low half of the number of the stack that was kept << 32 | its key.
static __u64* kept_stacks;

bool create_stack_keys(void) {
  kept_stacks = map_private(STACK_IDS * sizeof *kept_stacks);
  return kept_stacks != NULL;
}

static __u32 keep_stack(const struct checked_call* call) {
  for (__u64 stack = find_cached_stack(call->frame, call->index);; stack = NO_STACK) {
    if (stack >= PYTHON_STACK && !tracer_is_stalled())
      stack = send_stack(call->frame, call->index, call->hook->entry, stack);
    if (stack >= PYTHON_STACK) return 0;
    __u64* slot = &kept_stacks[stack % STACK_IDS];
    const __u64 kept = LOAD(*slot);
    if (kept && kept >> 32 == (__u32)stack) return (__u32)kept;
    const __u32 key = ADD(session.control->stack_keys, 1) + 1;
    const enum send_result result =
        send_with_stack(record_head(RECORD_KEPT_STACK, 0, 0, stack % STACK_IDS), key, stack);
    if (result == TRACER_IS_GONE) return 0;
    if (result != SENT) continue;
    STORE(*slot, stack << 32 | key);
    return key;
  }
}

__u32 stack_key_of(struct checked_call* call) {
  if (!call->stack && is_recording()) call->stack = keep_stack(call);
  return call->stack;
}

void report_error(struct checked_call* call, uintptr_t block, struct heap_error error) {
  static __u32 errors;
  if (!is_recording()) return;
  error.seen = stack_key_of(call);
  error.block_bytes = UNKNOWN_BLOCK;
  if (block) {
    const struct block_header* header = header_of(block);
    error.allocated = header->allocated;
    error.freed = LOAD(header->freed);
    error.block_bytes = header->facts.bytes;
  }
  __u64 words[HEAP_ERROR_WORDS];
  memcpy(words, &error, sizeof error);
  const __u32 number = ADD(errors, 1);
  for (unsigned i = 0; i < HEAP_ERROR_WORDS; ++i) {
    if (!send_record(record_head(RECORD_ERROR, 0, i, number), words[i])) return count_lost_event();
  }
}

bool report_damage(struct checked_call* call, uintptr_t block, enum heap_error_moment moment) {
  struct heap_error error = {.kind = HEAP_WRITE_BEFORE_START, .moment = moment};
  union block_facts facts;
  if (!read_facts(block, &facts)) {
    report_error(call, 0, error);
    forget_block(block);
    return false;
  }
  // Once for each end and the contents, though another thread may go on writing.
  for (int parts = 0; parts < 3 && take_damage(block, facts, &error); ++parts)
    report_error(call, block, error);
  return true;
}

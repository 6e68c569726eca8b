// One step up a stack. BPF takes it over the thread's own memory; the daemon takes it over a copy
// when BPF had no rules yet.
#pragma once

#include "abi/arch.h"
#include "abi/types.h"
#include "abi/unwind_rule.h"
#include "abi/unwind_walk.h"

// Each side defines its memory and how to read a word from it. Returns 0 on failure.
struct unwind_memory;
static int unwind_read(struct unwind_memory* memory, __u64 address, __u32 bytes, __u64* word);

// The address by which the current frame's rule and name are looked up.
SHARED_INLINE __u64 unwind_pc(const struct unwind_walk* walk) {
  return walk->ip - 1 + walk->interrupted;
}

// How a walk ends that has reached the outermost frame.
SHARED_INLINE enum unwind_end unwind_root(const struct unwind_walk* walk) {
  return walk->may_have_skipped ? UNWIND_END_NO_RULE : UNWIND_END_ROOT;
}

SHARED_INLINE int unwind_restore(const struct unwind_walk* walk, struct unwind_memory* memory,
                                 __u64 base, __s8 slot, __u64* value) {
  if (slot == UNWIND_SLOT_UNCHANGED) return 1;
  *value = 0;
  if (slot == UNWIND_SLOT_LOST) return 1;
  return unwind_read(memory, base + (__s64)slot * walk->word_bytes, walk->word_bytes, value);
}

SHARED_INLINE enum unwind_end unwind_out_of_signal(struct unwind_walk* walk,
                                                   struct unwind_memory* memory) {
  const __u64 context = walk->sp;
  if (walk->word_bytes != 8) return UNWIND_END_NO_RULE;
  if (!unwind_read(memory, context + SIGNAL_CONTEXT_IP, 8, &walk->ip) ||
      !unwind_read(memory, context + SIGNAL_CONTEXT_SP, 8, &walk->sp) ||
      !unwind_read(memory, context + SIGNAL_CONTEXT_FP, 8, &walk->fp) ||
      !unwind_read(memory, context + SIGNAL_CONTEXT_BX, 8, &walk->bx)) {
    return UNWIND_END_UNREADABLE;
  }
  walk->interrupted = 1;
  walk->by_frame_pointer = 0;
  walk->allocator_slot = 0;  // a handler is no part of the call that it interrupted
  return UNWIND_GOING;
}

// Moves `walk` to the caller of its current frame, whose rule is `rule`.
SHARED_INLINE enum unwind_end unwind_step(struct unwind_walk* walk, struct unwind_rule rule,
                                          struct unwind_memory* memory) {
  const __u64 word = walk->word_bytes;
  const __u64 offset = (__u64)(__s64)rule.cfa_offset;
  enum unwind_end on_failure = UNWIND_END_UNREADABLE;
  __u64 cfa = 0;
  __u64 slot_base = 0;
  __u64 caller_sp = 0;

  switch (rule.kind) {
    case UNWIND_SP: cfa = walk->sp + offset; break;
    case UNWIND_FP: cfa = walk->fp + offset; break;
    case UNWIND_BX: cfa = walk->bx + offset; break;
    case UNWIND_PLT: cfa = walk->sp + plt_cfa_offset(walk->ip, PLT_PUSH_END, word); break;
    case UNWIND_REALIGNED:
      slot_base = walk->fp;
      if (!unwind_read(memory, slot_base + offset, word, &cfa) ||
          !unwind_read(memory, slot_base, word, &walk->fp)) {
        return on_failure;
      }
      rule.fp_slot = UNWIND_SLOT_UNCHANGED;
      break;
    case UNWIND_EXTENDED:
      cfa = walk->fp + -FRAME_POINTER_SLOT * word;
      if (!unwind_read(memory, walk->fp + offset, word, &caller_sp)) return on_failure;
      break;
    case UNWIND_SIGNAL: return unwind_out_of_signal(walk, memory);
    case UNWIND_ROOT: return unwind_root(walk);
    case UNWIND_NONE:
      // Entry code may have no rules, and calls from the very top of the stack.
      if (walk->initial_sp - walk->sp <= ENTRY_CODE_STACK_BYTES) return unwind_root(walk);
      if (walk->fp == 0 && walk->by_frame_pointer) return unwind_root(walk);
      walk->may_have_skipped |= rule.inferred;
      on_failure = UNWIND_END_NO_RULE;
      if (walk->fp & (word - 1)) return on_failure;
      cfa = walk->fp + -FRAME_POINTER_SLOT * word;
      rule.fp_slot = FRAME_POINTER_SLOT;
      rule.bx_slot = UNWIND_SLOT_LOST;
      break;
    default: return UNWIND_END_NO_RULE;
  }
  if (rule.kind != UNWIND_REALIGNED) slot_base = cfa;

  // Only a chain of frame pointers may go down: runtimes such as Go's link their stacks that way.
  if (rule.kind == UNWIND_NONE ? cfa == walk->sp : cfa <= walk->sp) return on_failure;
  const __u64 return_slot = return_address_slot(cfa, word);
  if (!unwind_read(memory, return_slot, word, &walk->ip) ||
      !unwind_restore(walk, memory, slot_base, rule.fp_slot, &walk->fp) ||
      !unwind_restore(walk, memory, slot_base, rule.bx_slot, &walk->bx)) {
    return on_failure;
  }
  if (walk->ip == walk->trampoline) {
    for (int i = 0; i < UNWIND_MAX_HIJACKS; i++) {
      if (walk->hijacks[i].slot != return_slot) continue;
      walk->ip = walk->hijacks[i].return_address;
      break;
    }
  }
  if (return_slot == walk->allocator_slot) walk->allocator_frames = walk->depth;
  walk->sp = caller_sp > cfa ? caller_sp : cfa;
  walk->interrupted = 0;
  walk->by_frame_pointer = rule.kind == UNWIND_NONE;
  if (walk->ip == 0) return walk->by_frame_pointer ? on_failure : unwind_root(walk);
  return UNWIND_GOING;
}

// Records the current frame in `frames`, which holds UNWIND_MAX_FRAMES, and steps past it.
SHARED_INLINE void unwind_frame(struct unwind_walk* walk, struct unwind_rule rule,
                                struct unwind_memory* memory, __u64* frames) {
  const __u64 depth = walk->depth;
  if (depth >= UNWIND_MAX_FRAMES) {
    walk->end = UNWIND_END_DEPTH_LIMIT;
    return;
  }
  // A handler returns to the trampoline's first instruction, which no call precedes.
  frames[depth] = rule.kind == UNWIND_SIGNAL ? walk->ip : unwind_pc(walk);
  walk->depth = depth + 1;
  walk->end = unwind_step(walk, rule, memory);
}

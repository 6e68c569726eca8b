// The fast way up a stack: plain frames that an earlier walk has met in the same address space.
//
// A call between BPF functions costs more than a plain step, so this takes many frames in one call
// and leaves all others to unwind_step().
#pragma once

#include "bpf/programs/stack_window.h"
#include "bpf/programs/unwind_tables.h"

enum { KNOWN_FRAME_BITS = 13, KNOWN_FRAMES_AT_ONCE = 12 };

static volatile struct cached_rule known_frames[1 << KNOWN_FRAME_BITS];

static __always_inline volatile struct cached_rule* known_frame(__u64 key) {
  return &known_frames[key * RULE_MIXER >> (64 - KNOWN_FRAME_BITS)];
}

static __always_inline int is_near(__s8 slot) { return (__u8)-slot < SAVED_WORDS; }

// thread->rule is that of `pc`.
__noinline int remember_frame(struct thread_state* thread, __u64 pc) {
  if (!thread) return 0;
  const struct unwind_rule rule = thread->rule;
  const int plain = (rule.kind == UNWIND_SP || rule.kind == UNWIND_FP) && is_near(rule.fp_slot) &&
                    is_near(rule.bx_slot);
  const __u64 key = pc ^ thread->address_space;
  if (plain || rule.kind == UNWIND_ROOT) store_rule(known_frame(key), key, rule);
  return 0;
}

// `chosen` if `selector` is negative, or else `other`. A branch would double the verifier's paths
// at each frame.
static __always_inline __u64 either(__s64 selector, __u64 chosen, __u64 other) {
  selector >>= 63;
  barrier_var(selector);
  return other ^ ((other ^ chosen) & selector);
}

// `saved` holds the words below the frame's CFA.
static __always_inline __u64 restored(const __u8* saved, __s8 slot, __u64 value) {
  return either(slot, *(__u64*)&saved[(slot & (SAVED_WORDS - 1)) * 8], value);
}

// Returns 1 if it may get further when called again.
__noinline int take_known_frames(struct thread_state* thread) {
  if (!has_address_space_versions() || !thread || thread->deferred.walk.word_bytes != 8) return 0;
  struct unwind_walk* walk = &thread->deferred.walk;
  struct unwind_memory* memory = &thread->memory;
  __u64 pc = unwind_pc(walk);
  for (int i = 0; i < KNOWN_FRAMES_AT_ONCE; i++) {
    const __u64 key = pc ^ thread->address_space;
    struct unwind_rule rule;
    __u64 depth = walk->depth;
    barrier_var(depth);
    if (depth >= UNWIND_MAX_FRAMES || !load_rule(known_frame(key), key, &rule)) return 0;
    thread->event.frames[depth] = pc;
    if (rule.kind == UNWIND_ROOT) {
      walk->depth = depth + 1;
      walk->end = unwind_root(walk);
      return 0;
    }

    const __u64 cfa = either(UNWIND_SP - (__s64)rule.kind, walk->fp, walk->sp) + rule.cfa_offset;
    if (cfa <= walk->sp || cfa & 7 || return_address_slot(cfa, 8) == walk->allocator_slot) return 0;
    __u64 offset = cfa - SAVED_BYTES - memory->start;
    barrier_var(offset);
    if (offset > STACK_WINDOW_BYTES - SAVED_BYTES || offset + SAVED_BYTES > memory->size) {
      const __u64 start = window_start_for(return_address_slot(cfa, 8));
      if (start == memory->start) return 0;
      read_stack_window(memory, start);
      return 1;
    }
    const __u8* saved = &memory->bytes[offset];
    const __u64 ip = *(__u64*)&saved[SAVED_BYTES - 8];
    if (ip == 0 || ip == walk->trampoline) return 0;
    walk->ip = ip;
    walk->sp = cfa;
    walk->fp = restored(saved, rule.fp_slot, walk->fp);
    walk->bx = restored(saved, rule.bx_slot, walk->bx);
    walk->depth = depth + 1;
    walk->interrupted = 0;
    walk->by_frame_pointer = 0;
    pc = ip - 1;
  }
  return 1;
}

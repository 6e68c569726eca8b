// Walking the current thread's stack, and sending an event with it.
#pragma once

#include "bpf/arch.h"
#include "bpf/programs/known_frames.h"
#include "bpf/programs/ring.h"
#include "bpf/programs/runtimes.h"

enum {
  MAX_COPY_BYTES = 256 << 10,
  BLIND_COPY_BYTES = 64 << 10,  // of a coroutine's stack, whose top is unknown
  MAX_STACK_BYTES = 64 << 20,
};

__noinline int take_frame(struct thread_state* thread) {
  if (!thread) return 0;
  unwind_frame(&thread->deferred.walk, thread->rule, &thread->memory, thread->event.frames);
  return 0;
}

static long walk_on(__u32 round, struct in_walk* in) {
  struct thread_state* thread = in->thread;
  struct unwind_walk* walk = &thread->deferred.walk;
  if (has_address_space_versions() && take_known_frames(thread)) return 0;
  if (walk->end != UNWIND_GOING) return 1;
  const __u64 pc = unwind_pc(walk);
  int found = LOOKUP_FOUND;
  if (!in->runtime || !is_in_range(in->layouts->hotspot.code, pc)) {
    found = find_region(thread, pc);
    if (found == LOOKUP_FOUND) found = find_rule(thread, pc);
  }
  if (found != LOOKUP_FOUND) {
    walk->end = found == LOOKUP_LATER ? UNWIND_END_DEFERRED : UNWIND_END_NO_RULE;
    return 1;
  }
  if (in->runtime && take_generated_frame(thread, in->layouts, in->runtime, pc)) {
    if (walk->end != UNWIND_GOING) return 1;
  } else if (has_address_space_versions()) {
    remember_frame(thread, pc);
  }
  if (walk->word_bytes == 4 && walk->depth == 0 && thread->region.table.id == 0) {
    thread->rule = compat_vdso_syscall_rule();
  }
  take_frame(thread);
  return walk->end != UNWIND_GOING;
}

static __always_inline void note_hijacks(struct unwind_walk* walk, struct task_struct* task) {
  walk->trampoline = return_trampoline();
  struct return_instance* instance = task->utask->return_instances;
  for (int i = 0; i < UNWIND_MAX_HIJACKS; i++) {
    // A load through a null kernel pointer gives 0.
    walk->hijacks[i].slot = instance->stack;
    walk->hijacks[i].return_address = instance->orig_ret_vaddr;
    instance = instance->next;
  }
}

// Walks from the registers in thread->deferred.walk into thread->event.frames. `callee_pc`, unless
// it is 0, is a function that has just returned to there.
__noinline int walk_stack(struct thread_state* thread, __u64 callee_pc, __u64 allocator_slot) {
  if (!thread) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  struct unwind_walk* walk = &thread->deferred.walk;
  thread->event.frames[0] = callee_pc;
  walk->depth = walk->allocator_frames = callee_pc != 0;
  walk->allocator_slot = allocator_slot;
  walk->initial_sp = task->mm->start_stack;
  walk->by_frame_pointer = 0;
  walk->may_have_skipped = 0;
  walk->end = UNWIND_GOING;
  note_hijacks(walk, task);
  revalidate_regions(thread, task->mm);
  thread->region.end = 0;
  read_stack_window(&thread->memory, window_start_for(walk->sp));
  thread->deferred.missing_table.device = 0;

  struct in_walk in = begin_walk(thread);
  thread->has_runtime = in.runtime != NULL;
  if (in.runtime) {
    in.runtime->event.count = in.runtime->has_new_frame = 0;
    thread->address_space++;  // frames that were known before may be the runtime's
  }
  // A frame may take a round of its own for reading the stack.
  bpf_loop(2 * UNWIND_MAX_FRAMES + 2, walk_on, &in, 0);
  return 0;
}

static long send_stack_chunk(__u32 index, struct in_thread* in) {
  struct thread_state* thread = in->thread;
  const __u64 fill = ring_fill();
  struct chunk_event* chunk = bpf_ringbuf_reserve(&events, sizeof *chunk, 0);
  if (!chunk) return 1;
  const __u64 address =
      (thread->deferred.walk.sp & -(__u64)STACK_CHUNK_BYTES) + (__u64)index * STACK_CHUNK_BYTES;
  chunk->header = thread->deferred.header;
  chunk->header.type = EVENT_STACK_CHUNK;
  chunk->address = address;
  // The untouched pages of a large frame cannot be read, and hold nothing that the walk needs.
  if (bpf_probe_read_user(chunk->bytes, STACK_CHUNK_BYTES, (void*)address)) {
    bpf_ringbuf_discard(chunk, wakeup_flag(fill, sizeof *chunk));
  } else {
    bpf_ringbuf_submit(chunk, wakeup_flag(fill, sizeof *chunk));
  }
  return 0;
}

static __always_inline __u64 bytes_to_copy(const struct unwind_walk* walk) {
  __u64 bytes = walk->initial_sp - walk->sp;
  const __u64 to_thread_top = thread_pointer(bpf_get_current_task_btf()) - walk->sp;
  if (to_thread_top < bytes) bytes = to_thread_top;
  if (bytes > MAX_STACK_BYTES) return BLIND_COPY_BYTES;
  return bytes < MAX_COPY_BYTES ? bytes : MAX_COPY_BYTES;
}

// Hands the rest of the walk to the daemon. Returns 0 if there was no room.
static __always_inline int defer_walk(struct thread_state* thread) {
  struct deferred_event* deferred = &thread->deferred;
  deferred->header = thread->event.header;
  deferred->header.type = EVENT_WALK_DEFERRED;
  const __u64 bytes = bytes_to_copy(&deferred->walk);
  if (!send_event(&deferred->header, sizeof *deferred)) return 0;
  if (ring_fill() + bytes > ring_limit_for_copies()) return 0;
  struct in_thread in = {thread};
  bpf_loop(bytes / STACK_CHUNK_BYTES + 2, send_stack_chunk, &in, 0);
  return 1;
}

// Sends thread->event with its stack; see walk_stack. Returns 0 if there was no room.
__noinline int send_with_stack(struct thread_state* thread, __u64 callee_pc) {
  if (!thread) return 0;
  struct unwind_walk* walk = &thread->deferred.walk;
  const struct pending_call* outermost = &thread->pending[0];
  const int in_allocator =
      thread->pending_count && is_heap_call(outermost) && holds_its_slot(outermost);
  walk_stack(thread, callee_pc, in_allocator ? outermost->slot : 0);
  thread->event.runtime_frames = send_runtime_frames(thread);
  if (walk->end == UNWIND_END_DEFERRED && !defer_walk(thread)) walk->end = UNWIND_END_OVERLOAD;

  struct call_event* event = &thread->event;
  event->depth = walk->depth;
  event->allocator_frames = walk->allocator_frames;
  event->end = walk->end;
  __u64 bytes = __builtin_offsetof(struct call_event, frames) + (__u64)walk->depth * 8;
  barrier_var(bytes);
  if (bytes > sizeof *event) return 0;
  return send_event(&event->header, bytes);
}

// Pairing each probed call's entry with its return, and counting it only once when one probed
// function calls another.
#pragma once

#include "bpf/programs/heap_calls.h"
#include "bpf/programs/mapping_calls.h"

static __always_inline void abandon_innermost_call(struct thread_state* thread,
                                                   struct traced_process* process) {
  thread->pending_count--;
  __sync_fetch_and_add(&process->counters.abandoned_calls, 1);
}

// Forgets calls that an exception or a longjmp has left, now that the stack is back at `slot`.
__noinline int drop_calls_below(struct thread_state* thread, struct traced_process* process,
                                __u64 slot) {
  if (!thread || !process) return 0;
  for (int i = 0; i < MAX_PENDING_CALLS; i++) {
    const struct pending_call* call = innermost_call(thread);
    if (!call || call->slot >= slot) break;
    abandon_innermost_call(thread, process);
  }
  return 0;
}

// The same for a call that is being entered at `slot`, which may be deeper than the one left.
__noinline int drop_left_calls(struct thread_state* thread, struct traced_process* process,
                               __u64 slot) {
  if (!thread || !process) return 0;
  drop_calls_below(thread, process, slot);
  const struct pending_call* outer = innermost_call(thread);
  if (outer && !holds_its_slot(outer)) abandon_innermost_call(thread, process);
  return 0;
}

// Whether the call being entered, whose registers are in the walk, is the allocator's own doing
// inside a call that is being counted.
__noinline int is_inner_call(struct thread_state* thread, struct traced_process* process,
                             __u64 return_address) {
  if (!thread || !process) return 0;
  struct unwind_walk* walk = &thread->deferred.walk;
  const struct pending_call* outer = innermost_call(thread);
  if (!outer || !is_heap_call(outer)) return 0;

  if (outer->slot == walk->sp) {
    const int jumped = return_address == return_trampoline() ||
                       (return_address == outer->return_address && walk->ip != outer->pc);
    if (!jumped) {
      abandon_innermost_call(thread, process);
      return 0;
    }
    if (!outer->site.transparent) return 1;
    thread->pending_count--;
    return 0;
  }
  if (outer->site.transparent) return 0;

  // Depth alone would mistake a signal handler's call, or any deeper call after a longjmp.
  const __u64 slot = outer->slot;
  walk->interrupted = 1;
  walk_stack(thread, 0, slot);
  if (walk->allocator_frames) return 1;
  if (!walk->allocator_slot) return 0;
  if (walk->sp <= slot) return 1;  // the walk ended too soon to tell
  abandon_innermost_call(thread, process);
  return 0;
}

// The call whose return address was at `slot` has returned `result`. The walk holds the
// registers; its ip is 0 where only the entry knew the return address.
__noinline int end_call(struct thread_state* thread, struct traced_process* process, __u64 slot,
                        __u64 result) {
  if (!thread || !process) return 0;
  const struct pending_call* call = innermost_call(thread);
  if (call && call->slot < slot) {
    drop_calls_below(thread, process, slot);
    call = innermost_call(thread);
  }
  if (!call || call->slot != slot) return 0;
  struct unwind_walk* walk = &thread->deferred.walk;
  if (!walk->ip) {
    // It shares this `ret` with another function, and its own return probe follows.
    if (!call->return_address) return 0;
    // A longjmp has left the call, and this `ret` ends another.
    if (!holds_its_slot(call)) {
      abandon_innermost_call(thread, process);
      return 0;
    }
    walk->ip = call->return_address;
  }
  thread->pending_count--;
  walk->sp = slot + 8;

  int sent = 0;
  if (is_heap_call(call)) {
    sent = end_heap_call(thread, call, result, process->settings.sample_bytes);
  } else {
    const int returns_int = call->site.role == ROLE_MUNMAP || call->site.role == ROLE_MADVISE ||
                            call->site.role == ROLE_SHMDT;
    sent = end_mapping_call(thread, call, returns_int ? (__s64)(__s32)result : result);
    if (call->populates) process->last_fault = 0;  // that jump is no huge page
    report_rss(process, 0);
    if (holds_inline && call->may_map_data) hold_if_probed(result, HOLD_DATA_MAPPING);
  }
  if (!sent) count_lost_event(process);
  return 0;
}

// The walk holds the registers and thread->arguments the arguments. Returns 0 if the call or its
// event was lost.
__noinline int begin_call(struct thread_state* thread, struct traced_process* process,
                          const struct probe_site* site) {
  if (!thread || !process || !site) return 0;
  const __u64 slot = thread->deferred.walk.sp;
  const __u64 pc = thread->deferred.walk.ip;
  if (thread->pending_count) drop_left_calls(thread, process, slot);
  if (site->role == ROLE_FREE) return note_free(thread, site, pc);
  if (site->role == ROLE_FREE_HEAP) return 0;  // which blocks go is not to be known from here
  if (site->role == ROLE_ALIGNED_NEW) {
    thread->new_bytes = thread->arguments[1];
    thread->new_alignment = thread->arguments[2];
    return 1;
  }

  const int nested = thread->pending_count != 0;
  __u64 return_address = 0;
  if ((nested || site->ending == ENDS_AT_RET) &&
      bpf_probe_read_user(&return_address, 8, (void*)slot)) {
    return 0;
  }
  const int heap_call = site->role <= ROLE_REALLOCATE;
  if (heap_call && nested && is_inner_call(thread, process, return_address)) return 1;

  const __u32 count = thread->pending_count;
  if (count >= MAX_PENDING_CALLS) {
    // So many can only be left-overs of exceptions thrown ever deeper in the stack.
    abandon_innermost_call(thread, process);
  }
  thread->pending_count++;
  struct pending_call* call = innermost_call(thread);
  if (!call) return 0;
  call->slot = slot;
  call->return_address = return_address;
  call->pc = pc;
  call->site = *site;
  if (heap_call) return begin_heap_call(thread, call);
  begin_mapping_call(call);
  read_mapping_call(call, &thread->arguments[1]);
  return 1;
}

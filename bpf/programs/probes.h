// The uprobe programs: pairing each call's entry with its return, and counting it only once when
// one probed function calls another.
#pragma once

#include "bpf/programs/budget.h"
#include "bpf/programs/heap_calls.h"
#include "bpf/programs/mapping_calls.h"
#include "bpf/programs/sampler.h"

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 65536);
  __type(key, __u64);
  __type(value, struct probe_site);
} sites SEC(".maps");

// Stays empty. From Linux 6.13 a program's stack may be a per-CPU area, which a uprobe program
// that preempts another overwrites; a program with a tail call keeps the thread's own stack.
struct {
  __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, __u32);
} no_programs SEC(".maps");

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
  drop_calls_below(thread, process, slot);
  const struct pending_call* call = innermost_call(thread);
  if (!call || call->slot != slot) return 0;
  thread->pending_count--;
  struct unwind_walk* walk = &thread->deferred.walk;
  if (!walk->ip) walk->ip = call->return_address;
  walk->sp = slot + 8;

  int sent = 0;
  if (is_heap_call(call)) {
    sent = end_heap_call(thread, call, result, process->settings.sample_bytes);
  } else {
    const int returns_int = call->site.role == ROLE_MUNMAP || call->site.role == ROLE_MADVISE;
    sent = end_mapping_call(thread, call, returns_int ? (__s64)(__s32)result : result);
    report_rss(process, 0);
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
  drop_calls_below(thread, process, slot);
  const struct pending_call* outer = innermost_call(thread);
  if (outer && !holds_its_slot(outer)) abandon_innermost_call(thread, process);
  if (site->role == ROLE_FREE) return note_free(thread, site, pc);

  __u64 return_address = 0;
  if (bpf_probe_read_user(&return_address, 8, (void*)slot)) return 0;
  const int heap_call = site->role <= ROLE_REALLOCATE;
  if (heap_call && is_inner_call(thread, process, return_address)) return 1;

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
  begin_mapping_call(call, &thread->arguments[1]);
  return 1;
}

// Both programs return 0, so that perf records no sample of the hit.
SEC("uprobe")
int on_probe(struct pt_regs* regs) {
  struct traced_process* process = recorded_process();
  if (!process) {
    bpf_tail_call(regs, &no_programs, 0);
    return 0;
  }
  count_hit(process);
  const __u64 cookie = bpf_get_attach_cookie(regs);
  const __u64 key = probe_key(cookie, regs->ip);
  const struct probe_site* site = bpf_map_lookup_elem(&sites, &key);
  struct thread_state* thread = current_thread(process);
  if (!site || !thread) return 0;
  // Two paths through overlays can lead to one file, whose breakpoints then belong to two events.
  if (regs->ip == thread->last_hit && cookie != thread->last_cookie) return 0;
  thread->last_hit = regs->ip;
  thread->last_cookie = cookie;
  start_walk_at(&thread->deferred.walk, regs);
  if (site->role >= ROLE_SAMPLED_ALLOC) {
    if (!note_sample(thread, site, key)) count_lost_event(process);
    return 0;
  }
  read_call_arguments(regs, &thread->arguments[1]);
  if (site->role == ROLE_RETURN) {
    __u64 result = result_register(regs);
    barrier_var(result);  // one load may not serve both the context and a map
    if (site->pointer_argument) result = argument(thread, site->pointer_argument);
    thread->deferred.walk.ip = 0;
    end_call(thread, process, regs->sp, result);
    return 0;
  }
  if (!begin_call(thread, process, site)) count_lost_event(process);
  return 0;
}

SEC("uretprobe")
int on_return(struct pt_regs* regs) {
  struct traced_process* process = recorded_process();
  if (!process) {
    bpf_tail_call(regs, &no_programs, 0);
    return 0;
  }
  count_hit(process);
  struct thread_state* thread = current_thread(process);
  if (!thread) return 0;
  start_walk_at(&thread->deferred.walk, regs);
  end_call(thread, process, regs->sp - 8, result_register(regs));
  return 0;
}

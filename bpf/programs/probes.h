// The uprobe program.
#pragma once

#include "bpf/programs/budget.h"
#include "bpf/programs/pending_calls.h"
#include "bpf/programs/sampler.h"

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 65536);
  __type(key, __u64);
  __type(value, struct probe_site);
} sites SEC(".maps");

// It stays empty. From Linux 6.13 a program's stack may be a per-CPU area, which a uprobe program
// that preempts another overwrites; a program with a tail call keeps the thread's own stack.
struct {
  __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, __u32);
} no_programs SEC(".maps");

static __always_inline struct traced_process* hit_process(struct pt_regs* regs) {
  struct traced_process* process = recorded_process();
  if (process) {
    count_hit(process);
  } else {
    bpf_tail_call(regs, &no_programs, 0);
  }
  return process;
}

static __always_inline void take_registers(struct thread_state* thread,
                                           const struct pt_regs* regs) {
  start_walk_at(&thread->deferred.walk, regs);
  read_call_arguments(regs, &thread->arguments[1]);
}

static __always_inline void enter_or_leave(struct thread_state* thread,
                                           struct traced_process* process,
                                           const struct probe_site* site,
                                           const struct pt_regs* regs) {
  if (site->role == ROLE_RETURN) {
    __u64 result = result_register(regs);
    barrier_var(result);  // one load may not serve both the context and a map
    if (site->pointer_argument) result = argument(thread, site->pointer_argument);
    thread->deferred.walk.ip = 0;
    end_call(thread, process, regs->sp, result);
  } else if (!begin_call(thread, process, site)) {
    count_lost_event(process);
  }
}

static __always_inline void have_returned(struct thread_state* thread,
                                          struct traced_process* process,
                                          const struct pt_regs* regs) {
  start_walk_at(&thread->deferred.walk, regs);
  end_call(thread, process, regs->sp - 8, result_register(regs));
}

// Two paths through overlays can lead to one file, whose breakpoints then belong to several events.
// Each reports a hit once, so an event that is heard again has taken the place of the first.
static __always_inline int is_repeat(struct thread_state* thread,
                                     const struct traced_process* process, __u64 address,
                                     __u64 cookie) {
  if (address == thread->last_hit && cookie != thread->last_cookie &&
      cookie != thread->first_repeat && thread->changes == process->changes) {
    if (!thread->first_repeat) thread->first_repeat = cookie;
    return 1;
  }
  thread->last_hit = address;
  thread->last_cookie = cookie;
  thread->first_repeat = 0;
  thread->changes = process->changes;
  return 0;
}

// Return probes come here too, with a cookie of 0, since each program adds to the time that loading
// takes. It returns 0, so that perf records no sample of the hit.
SEC("uprobe")
int on_probe(struct pt_regs* regs) {
  struct traced_process* process = hit_process(regs);
  struct thread_state* thread = process ? current_thread(process) : NULL;
  if (!thread) return 0;
  const __u64 cookie = bpf_get_attach_cookie(regs);
  if (!cookie) {
    have_returned(thread, process, regs);
    return 0;
  }
  const __u64 key = probe_key(cookie, regs->ip);
  const struct probe_site* site = bpf_map_lookup_elem(&sites, &key);
  if (!site || is_repeat(thread, process, regs->ip, cookie)) return 0;
  take_registers(thread, regs);
  if (site->role < ROLE_SAMPLED_ALLOC) {
    enter_or_leave(thread, process, site, regs);
  } else if (!note_sample(thread, site, key)) {
    count_lost_event(process);
  }
  return 0;
}

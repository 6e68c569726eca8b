// Which processes are traced, and under which numbers.
#pragma once

#include "abi/control.h"
#include "abi/runtimes.h"
#include "bpf/programs/kernel_types.h"

// The inode number of the tracer's PID namespace, or 0 for the host's.
const volatile __u32 pid_namespace = 0;

__u32 last_image = 0;
__u64 lost_processes = 0;
__u64 all_lost_events = 0;

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 32768);
  __type(key, __u32);
  __type(value, struct traced_process);
} processes SEC(".maps");

// By image, from the tracer. A forked child starts with its parent's.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 8192);
  __type(key, __u32);
  __type(value, struct runtime_layouts);
} runtimes SEC(".maps");

static __always_inline struct upid* number_at_level(struct pid* pid, __u32 level) {
  // Linux 6.1 lets only a bounded number be added to a kernel pointer.
  __u64 offset = (__u64)level * bpf_core_type_size(struct upid);
  barrier_var(offset);
  return (void*)pid + bpf_core_field_offset(pid->numbers) + (offset & 0xfff);
}

static __noinline __u32 pid_in_nested_tracer(struct pid* pid) {
  const __u32 deepest = BPF_CORE_READ(pid, level);
  for (__u32 level = 1; level <= MAX_PID_NAMESPACE_LEVEL && level <= deepest; level++) {
    struct upid* number = number_at_level(pid, level);
    if (BPF_CORE_READ(number, ns, ns.inum) == pid_namespace) return BPF_CORE_READ(number, nr);
  }
  return 0;
}

// As the tracer sees it; 0 for a process that it cannot see.
static __always_inline __u32 pid_of(struct task_struct* task) {
  return pid_namespace ? pid_in_nested_tracer(task->group_leader->thread_pid) : task->tgid;
}

// The same for one thread. `task` need not be a pointer that the verifier knows.
static __always_inline __u32 thread_id_of(struct task_struct* task) {
  return pid_namespace ? pid_in_nested_tracer(BPF_CORE_READ(task, thread_pid))
                       : BPF_CORE_READ(task, pid);
}

static __always_inline __u32 own_pid_of(struct task_struct* task) {
  struct pid* pid = task->group_leader->thread_pid;
  struct upid* number = number_at_level(pid, BPF_CORE_READ(pid, level));
  return BPF_CORE_READ(number, nr);
}

// The traced process whose memory the current thread uses, or null. Return probes and tracepoints
// fire for others too.
static __always_inline struct traced_process* current_process(void) {
  __u32 pid = pid_of(bpf_get_current_task_btf());
  struct traced_process* process = bpf_map_lookup_elem(&processes, &pid);
  if (!process || process->pid == pid) return process;
  pid = process->pid;
  struct traced_process* owner = bpf_map_lookup_elem(&processes, &pid);
  return owner && owner->image == process->image ? owner : NULL;
}

// The same, unless it is to be left alone.
static __always_inline struct traced_process* recorded_process(void) {
  struct traced_process* process = current_process();
  return process && !process->settings.ignored ? process : NULL;
}

static __always_inline __u32 new_image(void) { return __sync_fetch_and_add(&last_image, 1) + 1; }

static __always_inline void count_lost_event(struct traced_process* process) {
  __sync_fetch_and_add(&process->counters.lost_events, 1);
  __sync_fetch_and_add(&all_lost_events, 1);
}

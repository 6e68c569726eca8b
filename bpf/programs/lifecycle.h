// Following traced processes through fork, exec and exit. This happens in the kernel so that a
// child's first allocation already finds it traced.
#pragma once

#include "bpf/programs/processes.h"
#include "bpf/programs/ring.h"

static __always_inline void announce(struct task_struct* task, const struct traced_process* process,
                                     __u8 type, __u8 flags, __u32 origin_image) {
  struct process_event* event = bpf_ringbuf_reserve(&events, sizeof *event, 0);
  if (!event) {
    __sync_fetch_and_add(&lost_processes, 1);
    return;
  }
  event->header = (struct event_header){.time_ns = bpf_ktime_get_ns(),
                                        .image = process->image,
                                        .pid = process->pid,
                                        .type = type,
                                        .flags = flags};
  event->origin_image = origin_image;
  event->parent_pid = pid_of(task->real_parent);
  event->namespace_pid = own_pid_of(task);
  const int group_status = task->signal->group_exit_code;
  event->wait_status = group_status ? group_status : task->exit_code;
  event->counters = process->counters;
  bpf_core_read(event->name, sizeof event->name, &task->group_leader->comm);
  bpf_ringbuf_submit(event, BPF_RB_FORCE_WAKEUP);
}

// Traces `task` as a new image with the settings of `origin`.
static __always_inline void start_image(struct task_struct* task, __u32 pid,
                                        const struct traced_process* origin, __u8 flags) {
  const struct traced_process process = {.image = new_image(),
                                         .pid = pid,
                                         .sample_bytes = origin->sample_bytes,
                                         .follow_children = origin->follow_children};
  const __u32 origin_image = origin->image;
  if (bpf_map_update_elem(&processes, &pid, &process, BPF_ANY)) {
    __sync_fetch_and_add(&lost_processes, 1);
  } else {
    announce(task, &process, EVENT_STARTED, flags, origin_image);
  }
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64* context) {
  struct task_struct* parent = (struct task_struct*)context[0];
  struct task_struct* child = (struct task_struct*)context[1];
  if (child->tgid == parent->tgid) return 0;
  const struct traced_process* origin = current_process();
  if (!origin) return 0;
  const __u32 pid = pid_of(child);
  if (child->mm == parent->mm) {
    // Until it execs, what it allocates is in its parent's heap.
    if (bpf_map_update_elem(&processes, &pid, origin, BPF_ANY)) {
      __sync_fetch_and_add(&lost_processes, 1);
    }
  } else if (origin->follow_children) {
    start_image(child, pid, origin, 0);
  }
  return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64* context) {
  struct task_struct* task = (struct task_struct*)context[0];
  const __u32 pid = pid_of(task);
  const struct traced_process* before = bpf_map_lookup_elem(&processes, &pid);
  if (!before) return 0;
  if (before->pid == pid) {
    announce(task, before, EVENT_ENDED, EVENT_BY_EXEC, 0);
  } else if (!before->follow_children) {
    bpf_map_delete_elem(&processes, &pid);
    return 0;
  }
  start_image(task, pid, before, EVENT_BY_EXEC);
  return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64* context) {
  struct task_struct* task = (struct task_struct*)context[0];
  if (task->signal->live.counter != 0) return 0;
  const __u32 pid = pid_of(task);
  const struct traced_process* entry = bpf_map_lookup_elem(&processes, &pid);
  if (!entry) return 0;
  const struct traced_process process = *entry;
  // The last two threads can both get here; only one of them deletes the entry.
  if (bpf_map_delete_elem(&processes, &pid) == -ENOENT || process.pid != pid) return 0;
  announce(task, &process, EVENT_ENDED, 0, 0);
  return 0;
}

// Run by the daemon. Writing the entry from user space would race with its counters.
SEC("syscall")
int watch(struct watch_request* request) {
  const __u32 pid = request->pid;
  struct traced_process* process = bpf_map_lookup_elem(&processes, &pid);
  if (process) {
    process->sample_bytes = request->sample_bytes;
    process->follow_children = request->follow_children;
    request->image = process->image;
    return 0;
  }
  if (!request->may_start) return 0;
  const struct traced_process added = {.image = new_image(),
                                       .pid = pid,
                                       .sample_bytes = request->sample_bytes,
                                       .follow_children = request->follow_children};
  request->image = added.image;
  return -bpf_map_update_elem(&processes, &pid, &added, BPF_NOEXIST);
}

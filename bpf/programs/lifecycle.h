// Following traced processes through fork, exec and exit. This happens in the kernel so that a
// child's first allocation already finds it traced.
#pragma once

#include "bpf/arch.h"
#include "bpf/programs/holds.h"
#include "bpf/programs/processes.h"
#include "bpf/programs/ring.h"
#include "bpf/programs/threads.h"

static long widen_extent(struct task_struct* task, struct vm_area_struct* vma,
                         struct extent* extent) {
  if (vma->vm_start < extent->start) extent->start = vma->vm_start;
  if (vma->vm_end > extent->end) extent->end = vma->vm_end;
  return 0;
}

static long add_neighbours(__u32 round, struct extent* extent) {
  struct task_struct* task = bpf_get_current_task_btf();
  const long above = bpf_find_vma(task, extent->end, widen_extent, extent, 0);
  const long below = bpf_find_vma(task, extent->start - 1, widen_extent, extent, 0);
  return above && below;
}

// The run of adjoining mappings around `address`.
__noinline int find_extent(struct extent* found, __u64 address) {
  struct extent extent = {address, address};
  bpf_loop(16, add_neighbours, &extent, 0);
  if (found) *found = extent;
  return 0;
}

// What an exec maps takes no system call: the program, its loader, the vDSO and the stack.
static __always_inline void describe_exec(struct task_struct* task, struct extent* extents) {
  struct extent found;
  const __u64 inside[EXEC_EXTENTS] = {task->mm->start_code, task->mm->end_data - 1,
                                      ((struct pt_regs*)bpf_task_pt_regs(task))->ip,
                                      vdso_address(task->mm), task->mm->start_stack};
#pragma unroll
  for (int i = 0; i < EXEC_EXTENTS; i++) {
    found = (struct extent){};
    find_extent(&found, inside[i]);
    extents[i] = found;
  }
}

static __always_inline void announce(struct task_struct* task, const struct traced_process* process,
                                     __u8 type, __u8 flags, __u32 origin_image) {
  const __u32 image = process->image;
  if (type == EVENT_ENDED) bpf_map_delete_elem(&runtimes, &image);
  struct process_event* event = bpf_ringbuf_reserve(&events, sizeof *event, 0);
  if (!event) {
    __sync_fetch_and_add(&lost_processes, 1);
    return;
  }
  event->header = header_for(process, type);
  event->header.flags = flags;
  if (type == EVENT_STARTED && flags & EVENT_BY_EXEC) describe_exec(task, event->mapped_by_exec);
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
  struct traced_process process = {.image = new_image(), .pid = pid, .settings = origin->settings};
  if (flags & EVENT_BY_EXEC) process.settings.ignored = 0;  // the rule was for another program
  const __u32 origin_image = origin->image;
  if (bpf_map_update_elem(&processes, &pid, &process, BPF_ANY)) {
    __sync_fetch_and_add(&lost_processes, 1);
    return;
  }
  const void* layouts = bpf_map_lookup_elem(&runtimes, &origin_image);
  if (layouts && !(flags & EVENT_BY_EXEC))
    bpf_map_update_elem(&runtimes, &process.image, layouts, BPF_NOEXIST);
  announce(task, &process, EVENT_STARTED, flags, origin_image);
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64* context) {
  struct task_struct* parent = (struct task_struct*)context[0];
  struct task_struct* child = (struct task_struct*)context[1];
  if (child->tgid == parent->tgid) return 0;
  const __u32 pid = pid_of(child);
  inherit_marks(pid_of(parent), pid);
  const struct traced_process* origin = current_process();
  if (!origin) return 0;
  if (child->mm == parent->mm) {
    // Until it execs, what it allocates is in its parent's heap.
    if (bpf_map_update_elem(&processes, &pid, origin, BPF_ANY)) {
      __sync_fetch_and_add(&lost_processes, 1);
    }
  } else if (origin->settings.follow_children) {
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
  } else if (!before->settings.follow_children) {
    bpf_map_delete_elem(&processes, &pid);
    return 0;
  }
  start_image(task, pid, before, EVENT_BY_EXEC);
  return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64* context) {
  struct task_struct* task = (struct task_struct*)context[0];
  forget_current_thread();
  if (task->signal->live.counter != 0) return 0;
  const __u32 pid = pid_of(task);
  set_marks(pid, 0);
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
    if (!process->settings.hit_allowance || process->alarmed) {
      process->hits_before_window = process->hits;
      process->window_start_ns = bpf_ktime_get_ns();
    }
    process->settings = request->settings;
    process->alarmed = 0;
    process->changes++;
    request->image = process->image;
    return 0;
  }
  if (!request->may_start) return 0;
  const struct traced_process added = {.image = new_image(),
                                       .pid = pid,
                                       .settings = request->settings,
                                       .window_start_ns = bpf_ktime_get_ns()};
  request->image = added.image;
  return -bpf_map_update_elem(&processes, &pid, &added, BPF_NOEXIST);
}

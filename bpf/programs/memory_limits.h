// The state of a process at a refusal, which may be its last moment.
#pragma once

#include "bpf/programs/ring.h"

__noinline int send_memory_limits(const struct event_header* refusal) {
  if (!refusal) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  struct memory_limits_event event = {
      .header = *refusal,
      .pages = task->mm->total_vm,
      .data_pages = task->mm->data_vm,
      .mappings = task->mm->map_count,
      .address_space_limit = task->signal->rlim[RLIMIT_AS].rlim_cur,
      .data_limit = task->signal->rlim[RLIMIT_DATA].rlim_cur,
      .highest_address = task->mm->task_size,
  };
  event.header.type = EVENT_MEMORY_LIMITS;
  return send_event(&event.header, sizeof event);
}

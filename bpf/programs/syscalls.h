// The ways to see mapping system calls. The daemon attaches one of them.
#pragma once

#include "bpf/programs/mapping_calls.h"

static __always_inline struct pending_call* current_syscall(void) {
  struct traced_process* process = recorded_process();
  struct thread_state* thread = process ? current_thread(process) : NULL;
  return thread ? &thread->syscall : NULL;
}

static __always_inline int enter_syscall(__u64 number) {
  struct pending_call* call = syscall_role(number) == NOT_A_MAPPING_CALL ? NULL : current_syscall();
  if (call) begin_mapping_call(call);
  return 0;
}

// mprotect maps nothing, but it is where thread stacks and reserved heaps are refused their memory,
// and where a copy of text becomes executable.
static __always_inline int finished_syscall_role(__u64 number, __u64 result) {
  return (result == 0 || result == -(__u64)ENOMEM) && is_mprotect(number) ? ROLE_MPROTECT
                                                                          : syscall_role(number);
}

// Returns 1 if the call was refused memory. ENOMEM is also its answer to a hole in the range.
__noinline int end_mprotect(struct thread_state* thread, __u64 result) {
  if (!thread) return 0;
  const __u64* arguments = &thread->arguments[1];
  if (result != 0) return end_of_mappings(arguments[0], arguments[1]) != 0;
  if (arguments[2] & PROT_EXEC) look_for_text_copy(thread, arguments[0]);
  return 0;
}

// The arguments are still in their registers.
static __always_inline int leave_syscall(const struct pt_regs* regs, __u64 result) {
  if (holds_inline) hold_after_syscall(regs, result);
  const int role = finished_syscall_role(syscall_number(regs), result);
  if (role == NOT_A_MAPPING_CALL) return 0;
  struct traced_process* process = recorded_process();
  if (!process) return 0;
  struct thread_state* thread = current_thread(process);
  if (!thread) return 0;
  read_syscall_arguments(regs, &thread->arguments[1]);
  thread->arguments[5] = mmap_fd(regs);
  if (role == ROLE_MPROTECT && !end_mprotect(thread, result)) return 0;
  struct pending_call* call = &thread->syscall;
  if (!call->began_ns) {
    // A refusal or madvise need not take the lock. Any other call began before the process was
    // traced, or seccomp made up its result.
    if (result < -(__u64)MAX_ERRNO && (role != ROLE_MADVISE || result != 0)) return 0;
    begin_mapping_call(call);
  }
  call->site.role = role;
  read_mapping_call(call, &thread->arguments[1]);
  start_walk_in_user_mode(&thread->deferred.walk);
  if (!end_mapping_call(thread, call, result)) count_lost_event(process);
  call->began_ns = 0;
  if (call->populates) process->last_fault = 0;  // that jump is no huge page
  report_rss(process, 0);
  return 0;
}

// Every kernel has these two tracepoints, but every system call pays for each.
SEC("raw_tp/sys_enter")
int on_sys_enter(__u64* context) { return enter_syscall(context[1]); }

SEC("tp_btf/sys_exit")
int on_sys_exit(__u64* context) { return leave_syscall((struct pt_regs*)context[0], context[1]); }

// In place of the first, where it is cheap: a call takes this lock before it changes anything.
SEC("raw_tp/mmap_lock_start_locking")
int on_mmap_lock(__u64* context) {
  const struct pt_regs* regs = (struct pt_regs*)bpf_task_pt_regs(bpf_get_current_task_btf());
  if (syscall_role(syscall_number(regs)) == NOT_A_MAPPING_CALL || !syscall_is_under_way(regs))
    return 0;
  struct pending_call* call = current_syscall();
  if (call && !call->began_ns) begin_mapping_call(call);
  return 0;
}

// Run by the daemon. Before Linux 6.14 the lock's tracepoints spell out a cgroup's path each time.
SEC("syscall")
int lock_tracepoint_is_cheap(void* context) {
  return bpf_core_field_exists(((struct trace_event_raw_mmap_lock*)0)->memcg_id);
}

// These cost other system calls nothing, but some kernels refuse them.
#define BEFORE_FUNCTION(name)                                          \
  SEC("fentry/" #name)                                                 \
  int in##name(__u64* context) {                                       \
    return enter_syscall(syscall_number((struct pt_regs*)context[0])); \
  }
#define AFTER_FUNCTION(name) \
  SEC("fexit/" #name)        \
  int out##name(__u64* context) { return leave_syscall((struct pt_regs*)context[0], context[1]); }

MAPPING_SYSCALL_FUNCTIONS(BEFORE_FUNCTION)
MAPPING_SYSCALL_FUNCTIONS(AFTER_FUNCTION)
ENDING_SYSCALL_FUNCTIONS(AFTER_FUNCTION)

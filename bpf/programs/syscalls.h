// Two ways to see mapping system calls. The daemon loads one of them.
#pragma once

#include "bpf/programs/mapping_calls.h"

static __always_inline int enter_syscall(const struct pt_regs* regs, __u64 number) {
  const int role = syscall_role(number);
  if (role == NOT_A_MAPPING_CALL) return 0;
  struct traced_process* process = recorded_process();
  if (!process) return 0;
  struct thread_state* thread = current_thread(process);
  if (!thread) return 0;
  read_syscall_arguments(regs, &thread->arguments[1]);
  thread->syscall.site.role = role;
  begin_mapping_call(&thread->syscall, &thread->arguments[1]);
  return 0;
}

static __always_inline int leave_syscall(const struct pt_regs* regs, __u64 result) {
  if (syscall_role(syscall_number(regs)) == NOT_A_MAPPING_CALL) return 0;
  struct traced_process* process = recorded_process();
  if (!process) return 0;
  struct thread_state* thread = current_thread(process);
  if (!thread || !thread->syscall.began_ns) return 0;
  start_walk_in_user_mode(&thread->deferred.walk);
  if (!end_mapping_call(thread, &thread->syscall, result)) count_lost_event(process);
  thread->syscall.began_ns = 0;
  if (thread->syscall.populates) process->last_fault = 0;  // that jump is no huge page
  report_rss(process, 0);
  return 0;
}

// Every kernel has these tracepoints, but they put every system call on a slower path.
SEC("tp_btf/sys_enter")
int on_sys_enter(__u64* context) { return enter_syscall((struct pt_regs*)context[0], context[1]); }

SEC("tp_btf/sys_exit")
int on_sys_exit(__u64* context) { return leave_syscall((struct pt_regs*)context[0], context[1]); }

// These cost other system calls nothing, but some kernels refuse them.
#define AROUND_FUNCTION(name)                                 \
  SEC("fentry/" #name)                                        \
  int in##name(__u64* context) {                              \
    const struct pt_regs* regs = (struct pt_regs*)context[0]; \
    return enter_syscall(regs, syscall_number(regs));         \
  }                                                           \
  SEC("fexit/" #name)                                         \
  int out##name(__u64* context) { return leave_syscall((struct pt_regs*)context[0], context[1]); }

MAPPING_SYSCALL_FUNCTIONS(AROUND_FUNCTION)

// Calling conventions and system call numbers of x86-64 and of the i386 programs that run on it.
#pragma once

#include "bpf/control.h"
#include "bpf/programs/kernel_types.h"
#include "bpf/unwind_walk.h"

struct pt_regs {
  unsigned long bp, bx, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, sp;
} RELOCATED;

struct thread_info {
  __u32 status;
} RELOCATED;

struct thread_struct {
  unsigned long fsbase;
} RELOCATED;

struct task_struct___x86 {
  struct thread_info thread_info;
  struct thread_struct thread;
} RELOCATED;

enum { CALL_ARGUMENTS = 6, NOT_A_MAPPING_CALL = -1 };

static __always_inline void read_call_arguments(const struct pt_regs* regs, __u64* arguments) {
  arguments[0] = regs->di;
  arguments[1] = regs->si;
  arguments[2] = regs->dx;
  arguments[3] = regs->cx;
  arguments[4] = regs->r8;
  arguments[5] = regs->r9;
}

static __always_inline __u64 result_register(const struct pt_regs* regs) { return regs->ax; }
static __always_inline __u64 syscall_number(const struct pt_regs* regs) { return regs->orig_ax; }

static __always_inline void start_walk_at(struct unwind_walk* walk, const struct pt_regs* regs) {
  walk->ip = regs->ip;
  walk->sp = regs->sp;
  walk->fp = regs->bp;
  walk->bx = regs->bx;
  walk->word_bytes = 8;
}

// libc puts a thread's control block just above its stack.
static __always_inline __u64 thread_pointer(struct task_struct* task) {
  return ((struct task_struct___x86*)task)->thread.fsbase;
}

static __always_inline int in_i386_syscall(struct task_struct* task) {
  return ((struct task_struct___x86*)task)->thread_info.status & 2;  // TS_COMPAT
}

static __always_inline int native_syscall_role(__u64 number) {
  switch (number) {
    case 9: return ROLE_MMAP;
    case 11: return ROLE_MUNMAP;
    case 12: return ROLE_BRK;
    case 25: return ROLE_MREMAP;
    default: return NOT_A_MAPPING_CALL;
  }
}

static __always_inline int i386_syscall_role(__u64 number) {
  switch (number) {
    case 45: return ROLE_BRK;
    case 91: return ROLE_MUNMAP;
    case 163: return ROLE_MREMAP;
    case 192: return ROLE_MMAP;  // mmap2
    default: return NOT_A_MAPPING_CALL;
  }
}

// Every system call on the host passes here, so the number alone turns most away.
static __always_inline int syscall_role(__u64 number) {
  const int native = native_syscall_role(number);
  const int compatible = i386_syscall_role(number);
  if (native == NOT_A_MAPPING_CALL && compatible == NOT_A_MAPPING_CALL) return NOT_A_MAPPING_CALL;
  return in_i386_syscall(bpf_get_current_task_btf()) ? compatible : native;
}

// The first four.
static __always_inline void read_syscall_arguments(const struct pt_regs* regs, __u64* arguments) {
  if (in_i386_syscall(bpf_get_current_task_btf())) {
    arguments[0] = (__u32)regs->bx;
    arguments[1] = (__u32)regs->cx;
    arguments[2] = (__u32)regs->dx;
    arguments[3] = (__u32)regs->si;
  } else {
    arguments[0] = regs->di;
    arguments[1] = regs->si;
    arguments[2] = regs->dx;
    arguments[3] = regs->r10;
  }
}

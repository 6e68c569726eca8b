// Calling conventions and system call numbers of x86-64 and of the i386 programs that run on it.
#pragma once

#include "abi/control.h"
#include "abi/unwind_walk.h"
#include "bpf/programs/kernel_types.h"

struct pt_regs {
  unsigned long r13, bp, bx, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, sp;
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

typedef struct {
  void* vdso;
} RELOCATED mm_context_t;

struct mm_struct___x86 {
  mm_context_t context;
} RELOCATED;

enum { NOT_A_MAPPING_CALL = -1, I386_CODE_SEGMENT = 0x23 };
enum { SYSCALL_MPROTECT = 10, I386_SYSCALL_MPROTECT = 125, SYSCALL_PTRACE = 101 };

// X(the kernel's function) for each mapping system call.
// clang-format off
#define MAPPING_SYSCALL_FUNCTIONS(X)                \
  X(__x64_sys_mmap)    X(__ia32_sys_mmap_pgoff)     \
  X(__x64_sys_munmap)  X(__ia32_sys_munmap)         \
  X(__x64_sys_mremap)  X(__ia32_sys_mremap)         \
  X(__x64_sys_brk)     X(__ia32_sys_brk)            \
  X(__x64_sys_madvise) X(__ia32_sys_madvise)        \
  X(__x64_sys_shmat)   X(__x64_sys_shmdt)
// And for those of which only the end matters.
#define ENDING_SYSCALL_FUNCTIONS(X) X(__x64_sys_mprotect) X(__ia32_sys_mprotect) X(__x64_sys_ptrace)
// clang-format on

// The context of a perf event's program: the 21 registers, the sample period, the address.
static __always_inline __u64 fault_address(const __u64* context) { return context[22]; }

static __always_inline __u64 vdso_address(struct mm_struct* mm) {
  return (__u64)BPF_CORE_READ((struct mm_struct___x86*)mm, context.vdso);
}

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

// The kernel presets the result: to -1 for `int 0x80`.
static __always_inline int syscall_is_under_way(const struct pt_regs* regs) {
  return regs->ax == -(__u64)ENOSYS || regs->ax == -1ULL;
}

static __always_inline void start_walk_at(struct unwind_walk* walk, const struct pt_regs* regs) {
  walk->ip = regs->ip;
  walk->sp = regs->sp;
  walk->fp = regs->bp;
  walk->bx = regs->bx;
  walk->word_bytes = 8;
  walk->interrupted = 0;
}

// From where the current thread entered the kernel.
static __always_inline void start_walk_in_user_mode(struct unwind_walk* walk) {
  const struct pt_regs* regs = (struct pt_regs*)bpf_task_pt_regs(bpf_get_current_task_btf());
  start_walk_at(walk, regs);
  if ((__u16)regs->cs == I386_CODE_SEGMENT) walk->word_bytes = 4;
}

// Where HotSpot's interpreter was in its method when the current thread entered the kernel.
static __always_inline __u64 java_bytecode_pointer(void) {
  return ((struct pt_regs*)bpf_task_pt_regs(bpf_get_current_task_btf()))->r13;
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
    case 28: return ROLE_MADVISE;
    case 30: return ROLE_SHMAT;
    case 67: return ROLE_SHMDT;
    default: return NOT_A_MAPPING_CALL;
  }
}

static __always_inline int i386_syscall_role(__u64 number) {
  switch (number) {
    case 45: return ROLE_BRK;
    case 91: return ROLE_MUNMAP;
    case 163: return ROLE_MREMAP;
    case 192: return ROLE_MMAP;  // mmap2
    case 219: return ROLE_MADVISE;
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

static __always_inline int is_mprotect(__u64 number) {
  if (number != SYSCALL_MPROTECT && number != I386_SYSCALL_MPROTECT) return 0;
  return number ==
         (in_i386_syscall(bpf_get_current_task_btf()) ? I386_SYSCALL_MPROTECT : SYSCALL_MPROTECT);
}

static __always_inline int is_native_syscall(__u64 number, __u64 wanted) {
  return number == wanted && !in_i386_syscall(bpf_get_current_task_btf());
}

static __always_inline __u64 mmap_fd(const struct pt_regs* regs) {
  return in_i386_syscall(bpf_get_current_task_btf()) ? BPF_CORE_READ(regs, di)
                                                     : BPF_CORE_READ(regs, r8);
}

// i386's mmap2 counts it in pages.
static __always_inline __u64 mmap_offset(const struct pt_regs* regs) {
  return in_i386_syscall(bpf_get_current_task_btf()) ? (__u64)(__u32)regs->bp * PAGE_BYTES
                                                     : regs->r9;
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

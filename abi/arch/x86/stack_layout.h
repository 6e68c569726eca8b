// What the unwind step knows of x86 stacks.
#pragma once

#include "abi/types.h"
#include "abi/unwind_rule.h"

// Offsets into the x86-64 ucontext_t that the kernel pushes for a signal handler.
enum {
  SIGNAL_CONTEXT_FP = 120,
  SIGNAL_CONTEXT_BX = 128,
  SIGNAL_CONTEXT_SP = 160,
  SIGNAL_CONTEXT_IP = 168,
};

// The most that hand-written entry code pushes before it calls into C.
enum { ENTRY_CODE_STACK_BYTES = 32 };

// A 16-byte PLT entry is a 6-byte jump, a 5-byte push and a jump.
SHARED_INLINE int plt_entry_has_pushed(__u64 ip) { return (ip & 15) >= 11; }

// i386 programs enter the kernel through the vDSO, which pushes ecx, edx and ebp.
SHARED_INLINE struct unwind_rule i386_vdso_syscall_rule(void) {
  const struct unwind_rule rule = {16, UNWIND_SP, -4, UNWIND_SLOT_UNCHANGED, 0};
  return rule;
}

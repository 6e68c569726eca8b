// What the unwind step knows of x86 stacks. SP, FP and BX are rsp, rbp and rbx.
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

// The ABI has SP at a multiple of this before each call.
enum { CALL_ALIGNMENT_BYTES = 16 };

// A call pushes its return address, which is therefore the word below the CFA.
SHARED_INLINE __u64 return_address_slot(__u64 cfa, __u64 word) { return cfa - word; }

// A frame pointer points at the caller's, which is saved just below the return address.
enum { FRAME_POINTER_SLOT = -2 };

// A 16-byte PLT entry is a 6-byte jump, a 5-byte push and a jump.
enum { PLT_ENTRY_BYTES = 16, PLT_PUSH_END = 11 };

// The distance from SP to the CFA at `ip`, in an entry whose push ends at `push_end`.
SHARED_INLINE __u64 plt_cfa_offset(__u64 ip, __u64 push_end, __u64 word) {
  return ip % PLT_ENTRY_BYTES >= push_end ? 2 * word : word;
}

// i386 programs enter the kernel through the vDSO, which pushes ecx, edx and ebp.
SHARED_INLINE struct unwind_rule compat_vdso_syscall_rule(void) {
  const struct unwind_rule rule = {16, UNWIND_SP, -4, UNWIND_SLOT_UNCHANGED, 0};
  return rule;
}

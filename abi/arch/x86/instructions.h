// The few instructions that a walk recognises in generated code, which has no unwind rules.
#pragma once

#include "abi/types.h"

// Where `call rel32` or `movabs r10, imm64; call r10` went, or 0 for anything else. The words are
// the sixteen bytes before the return address.
SHARED_INLINE __u64 call_target(__u64 return_address, __u64 first, __u64 last) {
  if (last >> 40 == 0xd2ff41) return first >> 40 | last << 24;
  return (__u8)(last >> 24) == 0xe8 ? return_address + (__s64)(__s32)(last >> 32) : 0;
}

// `mov [rsp - n], eax`, with which a Java method touches the stack before it makes its frame.
SHARED_INLINE int is_stack_bang(__u64 code) {
  return (code & 0x80000000ffffff) == 0x80000000248489;
}

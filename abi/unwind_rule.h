// The compact form of .eh_frame that the symbolizer writes and the unwind step reads.
// symbolizer/unwind/unwind_table.h has a worked example.
#pragma once

#include "abi/types.h"

// How to find the canonical frame address (CFA): the caller's stack pointer. The stack
// layout in abi/arch/ says where the return address is, and which registers SP, FP and BX are.
enum unwind_kind {
  UNWIND_NONE,         // no rule covers this code: try the frame pointer
  UNWIND_SP,           // CFA = SP + cfa_offset
  UNWIND_FP,           // CFA = FP + cfa_offset
  UNWIND_BX,           // CFA = BX + cfa_offset, as in ld.so's lazy binding
  UNWIND_REALIGNED,    // CFA = *(FP + cfa_offset); the caller's FP is *FP; bx_slot counts from FP
  UNWIND_PLT,          // CFA = SP + a word, and another once the entry has pushed its index
  UNWIND_SIGNAL,       // the signal trampoline: the registers are in the ucontext at SP
  UNWIND_ROOT,         // the outermost frame
  UNWIND_UNSUPPORTED,  // a rule that this form cannot express
  // In no table: by the frame pointer, but the caller's SP is at FP + cfa_offset. An interpreted
  // Java method extends its caller's frame.
  UNWIND_EXTENDED,
};

// A slot is where the caller's register was saved, in words from the CFA, or one of these.
enum {
  UNWIND_SLOT_UNCHANGED = 0,
  UNWIND_SLOT_LOST = -128,
};

struct unwind_rule {
  __s32 cfa_offset;
  __u8 kind;
  __s8 fp_slot;
  __s8 bx_slot;
  // 1 if it comes from the machine code. With UNWIND_NONE, that code may keep no frame pointer.
  __u8 inferred;
};

// Rows are sorted by file offset. Each holds up to the next, and the last is UNWIND_NONE.
struct unwind_row {
  __u32 file_offset;
  struct unwind_rule rule;
};

// The unwind table: a file's call frame information, compiled for a BPF program to search.
//
// To find a frame's caller, an unwinder needs the canonical frame address (CFA), which is the
// caller's stack pointer. The return address and the saved registers lie at known distances from
// it. Compilers say how to compute the CFA in .eh_frame, as a bytecode program for each function.
// BPF cannot run that bytecode, so the worker runs it once for each file and keeps the results.
//
// Take this x86-64 function, at file offset 0x1130:
//
//   offset  instruction          .eh_frame says           row: kind, cfa_offset, fp_slot, bx_slot
//   0x1130  push %rbp            CFA = rsp + 8            UNWIND_SP     8   unchanged  unchanged
//   0x1131  mov  %rsp,%rbp       CFA = rsp + 16,          UNWIND_SP    16   -2         unchanged
//                                rbp is at CFA - 16
//   0x1134  push %rbx            CFA = rbp + 16           UNWIND_FP    16   -2         unchanged
//   0x1135  sub  $8,%rsp         rbx is at CFA - 24       UNWIND_FP    16   -2         -3
//   0x1139  call malloc
//   0x113e  mov  -8(%rbp),%rbx
//   0x1142  leave
//   0x1143  ret                  CFA = rsp + 8            UNWIND_SP     8   -2         -3
//   0x1144  (padding)            nothing                  UNWIND_NONE
//
// A walk out of malloc arrives with the return address 0x113e and, say, rbp = 0x7ff0. It looks up
// 0x113d, which is inside the call, and a binary search finds the row at 0x1135. So the CFA is
// 0x8000. The next return address is the word at 0x7ff8. Slots count in words from the CFA, so the
// caller's rbp is at 0x7ff0 and its rbx at 0x7fe8. abi/unwind_step.h takes that step.
//
// - Rows are keyed by file offset, so one table serves every process that maps the file.
// - A row takes 12 bytes and holds until the next. Neighbours with equal rules are merged.
// - Only SP, FP and BX are followed, since compilers and ld.so base the CFA on no other register.
// - The few DWARF expressions in common use have kinds of their own (abi/unwind_rule.h): PLT
//   entries, realigned stacks and signal trampolines. Any other is UNWIND_UNSUPPORTED, which ends
//   a walk and marks its stack as cut short.
// - Code without call frame information gets rules from its instructions (inferred_rules.h). Most
//   of Go's is UNWIND_NONE, where a walk follows the frame pointer.
//
// elf/frame_entries finds each function's bytecode, cfa_program runs it, and architecture.h turns
// each of its states into a rule.
#pragma once

#include <vector>

#include "abi/unwind_rule.h"
#include "symbolizer/elf/elf_file.h"

namespace alloctrace::symbolizer {

inline constexpr size_t kMaxUnwindRows = 16'000'000;

Result<std::vector<unwind_row>> compile_unwind_table(const ElfFile& file);

}  // namespace alloctrace::symbolizer

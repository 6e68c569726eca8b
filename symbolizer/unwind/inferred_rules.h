// Unwind rules for code that has no call frame information, such as musl's.
//
// At a function's entry the CFA is a word above SP. From there every branch is followed, and each
// push, pop and adjustment of SP is applied (frame_layout.h). The result is kept only if all paths
// agree where they meet, and each `ret` and tail call finds the return address on top of the stack.
//
// Symbols and direct calls give most entries. Code that nothing leads to is a function that is
// called through a pointer, or a case of a jump table. It is tried as both: as an entry, and with
// the frame of a nearby indirect jump. A trial is kept only if something confirms it:
//
//   sub  $24,%rsp      the CFA is SP + 32 from here
//   jmp  *%rax
//   call f             as an entry, SP + 8; as a case, SP + 32
//   add  $24,%rsp      as an entry, this pops the return address: refuted
//   ret                as a case, the CFA is SP + 8: confirmed
//
// What remains ends a walk, unless the code around it keeps frame pointers. Then the walk follows
// the frame pointer, and its stack is marked as truncated because a frame may be missing.
#pragma once

#include <vector>

#include "abi/unwind_rule.h"
#include "symbolizer/elf/frame_entries.h"

namespace alloctrace::symbolizer {

// Sorted by offset. Of two rows with one offset, the later holds.
std::vector<unwind_row> infer_unwind_rows(const ElfFile& file, const FrameEntries& entries);

}  // namespace alloctrace::symbolizer

// Go keeps frame pointers, and switches stacks in ways that only they can follow. But a leaf
// function has no frame, and no function has one before its prologue. Following the frame pointer
// from there would skip the caller, so that code alone gets rules.
#pragma once

#include <vector>

#include "abi/unwind_rule.h"
#include "symbolizer/elf/frame_entries.h"

namespace alloctrace::symbolizer {

std::vector<unwind_row> infer_go_rows(const ElfFile& file, const FrameEntries& entries);

}  // namespace alloctrace::symbolizer

// Unwind rules for V8's builtins, which are assembled into its file without call frame information.
//
// They keep frames as the code that V8 generates does, and abi/runtimes/v8.h reads both alike. So
// of the rules inferred for them, only those for code without a frame stay as they are.
#pragma once

#include <span>

#include "abi/unwind_rule.h"
#include "symbolizer/unwind/uncovered_code.h"

namespace alloctrace::symbolizer {

// Null if the file is not V8's.
const UncoveredCode::Gap* find_v8_builtins(const ElfFile& file, const UncoveredCode& code);

// `rows` are those inferred for the builtins.
void mark_as_v8_builtins(std::span<unwind_row> rows);

}  // namespace alloctrace::symbolizer

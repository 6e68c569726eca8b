#pragma once

#include "symbolizer/runtimes/runtime.h"

namespace alloctrace::symbolizer {

inline constexpr const char* kPythonLoop = "_PyEval_EvalFrameDefault";
inline constexpr const char* kPythonRuntime = "_PyRuntime";

// Finds the interpreter's loop and pymalloc's tables from the machine code, since a stripped file
// has no symbol for the first's cold part or for the second.
void inspect_cpython(const ElfFile& elf, proto::RuntimeFile& file);

}  // namespace alloctrace::symbolizer

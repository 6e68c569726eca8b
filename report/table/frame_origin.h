#pragma once

#include "report/table/table.h"

namespace alloctrace::report {

// Whose code a frame is, which decides how much it tells the program's author.
enum class FrameOrigin {
  kRuntime,  // libc, the loader or a language's standard library
  kLibrary,  // another of the system's libraries, or generated code
  kProgram,  // the executable, or a library from outside the system's folders
};
FrameOrigin origin_of(const Table& table, const Row& row, size_t depth);

}  // namespace alloctrace::report

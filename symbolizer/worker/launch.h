#pragma once

#include <string_view>

// How a parent starts a worker: `PROGRAM kWorkerArgument MEMORY-BYTES`, with its socket open.
namespace alloctrace::symbolizer {

inline constexpr std::string_view kWorkerArgument = "--internal-elf-worker";
inline constexpr int kWorkerSocket = 3;
inline constexpr int kOutOfMemoryStatus = 71;

// Sanitizers report on stderr, and test whether memory is readable by writing it to a pipe.
#ifdef ALLOCTRACE_SANITIZED
inline constexpr bool kIsSanitized = true;
#else
inline constexpr bool kIsSanitized = false;
#endif

}  // namespace alloctrace::symbolizer

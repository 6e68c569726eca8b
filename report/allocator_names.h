// What a function's or a file's name says of its part in allocating.
#pragma once

#include <cstdint>
#include <string_view>

namespace alloctrace::report {

// Whether a file of this name holds an allocator and nothing else.
bool is_allocator_module(std::string_view name);

// Whether the function is inside an allocator. A tail call can leave it without its entry point.
bool is_allocator_internal(std::string_view name);

// A program's own function around malloc, such as xmalloc.
enum class ThinWrapper : uint8_t {
  kNo,
  kHelper,    // it may be part of one, if one calls it
  kIfShared,  // it is named like one, and is one if several functions call it
  kYes,
};
ThinWrapper as_thin_wrapper(std::string_view name);

}  // namespace alloctrace::report

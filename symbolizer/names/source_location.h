#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace alloctrace::symbolizer::names {

// The text belongs to the table that gave it.
struct SourceLocation {
  std::string_view function;  // mangled
  std::string_view file;
  uint32_t line = 0;
  std::string_view short_name;  // DW_AT_name, of an inlined call alone
};

// The innermost inlined call first, the function that holds the code last.
using CallChain = std::vector<SourceLocation>;

inline constexpr size_t kMaxInlineDepth = 256;

}  // namespace alloctrace::symbolizer::names

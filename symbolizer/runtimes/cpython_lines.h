#pragma once

#include <cstdint>
#include <string_view>

namespace alloctrace::symbolizer {

enum class PythonLineFormat {
  kIncrements,  // co_lnotab, up to 3.9
  kRanges,      // co_linetable in 3.10
  kLocations,   // co_linetable from 3.11
};

// The line of the instruction at that offset in a code object's bytecode. 0 if it has none.
uint32_t python_line_at(PythonLineFormat format, std::string_view table, uint32_t first_line,
                        uint32_t offset);

}  // namespace alloctrace::symbolizer

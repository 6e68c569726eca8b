#include "symbolizer/runtimes/cpython_lines.h"

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

// Pairs: how far on the next line's code begins, and how many lines on that is.
uint32_t line_by_increments(ByteReader table, uint32_t line, uint32_t offset) {
  for (uint64_t start = 0; !table.at_end();) {
    start += table.read<uint8_t>();
    if (start > offset) break;
    line += static_cast<uint32_t>(table.read<int8_t>());
  }
  return line;
}

// Pairs: the length of a range, and how its line differs from the last.
uint32_t line_by_ranges(ByteReader table, uint32_t line, uint32_t offset) {
  for (uint64_t end = 0; !table.at_end();) {
    end += table.read<uint8_t>();
    const auto change = table.read<int8_t>();
    const bool has_line = change != INT8_MIN;
    if (has_line) line += static_cast<uint32_t>(change);
    if (offset < end) return has_line ? line : 0;
  }
  return 0;
}

// Six bits at a time, the lowest first. The very lowest is the sign.
uint32_t read_line_change(ByteReader& table) {
  uint32_t value = 0;
  for (unsigned shift = 0; shift < 32; shift += 6) {
    const auto byte = table.read<uint8_t>();
    value |= (byte & 0x3fU) << shift;
    if ((byte & 0x40) == 0) break;
  }
  return (value & 1) != 0 ? -(value >> 1) : value >> 1;
}

// Only an entry's first byte has the top bit. It has a form and a number of instructions.
uint32_t line_by_locations(ByteReader table, uint32_t line, uint32_t offset) {
  enum : unsigned { kSameLine = 10, kWithoutColumns = 13, kLongForm = 14, kNoLocation = 15 };
  for (uint64_t end = 0; !table.at_end();) {
    const auto first = table.read<uint8_t>();
    if ((first & 0x80) == 0) continue;
    const unsigned form = first >> 3 & 0xf;
    if (form == kWithoutColumns || form == kLongForm) {
      line += read_line_change(table);
    } else if (form > kSameLine && form < kWithoutColumns) {
      line += form - kSameLine;
    }
    end += uint64_t{2} * ((first & 7) + 1);
    if (offset < end) return form != kNoLocation ? line : 0;
  }
  return 0;
}

}  // namespace

uint32_t python_line_at(PythonLineFormat format, std::string_view table, uint32_t first_line,
                        uint32_t offset) {
  if (static_cast<int32_t>(offset) < 0) return first_line;  // it has not begun
  const ByteReader reader(table);
  switch (format) {
    case PythonLineFormat::kIncrements: return line_by_increments(reader, first_line, offset);
    case PythonLineFormat::kRanges: return line_by_ranges(reader, first_line, offset);
    default: return line_by_locations(reader, first_line, offset);
  }
}

}  // namespace alloctrace::symbolizer

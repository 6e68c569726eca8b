// V8's compact tables, which lead from a place in code to one in the source. All are untrusted.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace alloctrace::symbolizer {

struct V8Position {
  int32_t character = -1;  // in the script; negative when unknown
  int32_t inlining = -1;   // which of the code's inlined calls it lies in; negative for none

  // From a SourcePosition.
  static V8Position unpack(uint64_t bits);
};

// An entry of a source position table begins with the distance from the last in the code. That
// number also holds a flag in its sign, or from 14 on two flags in its low bits.
enum class V8PositionFormat { kSignedOffsets, kFlaggedOffsets };

// That of the last entry at or before `offset`, which is in bytecode or in machine code.
V8Position v8_position_at(V8PositionFormat format, std::string_view table, int64_t offset);

// Baseline code has a table of the bytes that its prologue and then each bytecode became. `sizes`
// has each opcode's length, in three rows: alone, after Wide, and after ExtraWide.
std::optional<uint32_t> v8_baseline_bytecode_offset(std::string_view table,
                                                    std::string_view bytecode,
                                                    std::string_view sizes, uint64_t pc_offset);

struct V8SafepointFormat {
  uint8_t length = 0;       // where the header has that; the widths of the fields follow it
  uint8_t entries = 0;      // where those begin
  uint8_t spare_bytes = 0;  // in each, beside the fields that have a width
};

struct V8Safepoint {
  uint32_t return_offset = 0;
  uint32_t deopt_id = 0;
};

// The call that returns to `offset`, if its caller can be deoptimised there. Once that has been
// decided, the return address on the stack is that of a trampoline, which is found too.
std::optional<V8Safepoint> v8_safepoint_at(V8SafepointFormat format, std::string_view table,
                                           uint64_t offset);

// From the notes on deoptimisation in relocation information, whose first mode is `position_mode`.
V8Position v8_position_of_deopt(std::string_view relocations, uint8_t position_mode,
                                uint32_t deopt_id);

}  // namespace alloctrace::symbolizer

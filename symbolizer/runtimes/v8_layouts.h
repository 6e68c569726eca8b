// Where V8 keeps what names a frame. Its file exports most figures as v8dbg_* constants; this has
// the rest for each version, as in a 64-bit build without pointer compression.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "abi/runtimes.h"
#include "symbolizer/runtimes/v8_tables.h"

namespace alloctrace::symbolizer {

// The same in every known version. Offsets count from an object's start, without the tag.
inline constexpr uint16_t kV8ArrayLength = 8, kV8ArrayData = 16;
inline constexpr uint16_t kV8SharedData = 8;
inline constexpr uint16_t kV8LiteralIdAfterFlags = 4;
inline constexpr uint16_t kV8ScriptSource = 8, kV8ScriptName = 16, kV8ScriptFirstLine = 24;
inline constexpr uint16_t kV8ScriptId = 64;
inline constexpr uint16_t kV8DebugInfoScript = 24;
// Of an InstructionStream, an InterpreterData, a SharedFunctionInfoWrapper and an UncompiledData.
inline constexpr uint16_t kV8FirstField = 8;
inline constexpr uint16_t kV8StreamRelocations = 16;

struct V8Version {
  int major = 0, minor = 0;
  int node = 0;  // the release of Node.js that has it
  uint16_t shared_name = 16, shared_script = 32;
  uint16_t bytecode_positions = 24;
  // Instructions follow the header of an InstructionStream, or before 11.3 that of the Code itself.
  uint16_t instructions = 32;
  uint16_t code_data = 8;  // for deoptimisation, or in baseline code the bytecode
  uint16_t code_positions = 16;
  uint16_t code_flags = 48, code_bytes = 52;
  // Indices in the data for deoptimisation.
  uint16_t deopt_literals = 2, deopt_function = 6, deopt_inlinings = 7;
  V8PositionFormat positions = V8PositionFormat::kSignedOffsets;
  V8SafepointFormat turbofan_safepoints{.length = 0, .entries = 8};
  V8SafepointFormat maglev_safepoints{};  // zeros where Node.js is built without Maglev
  uint8_t deopt_position_mode = 0;        // RelocInfo::DEOPT_SCRIPT_OFFSET
};

// clang-format off
inline constexpr std::array kV8Versions{
    V8Version{.major = 10, .minor = 2, .node = 18, .bytecode_positions = 32, .instructions = 128,
              .code_data = 16, .code_positions = 24, .code_bytes = 40},
    V8Version{.major = 11, .minor = 3, .node = 20, .bytecode_positions = 32, .instructions = 16,
              .code_data = 16, .code_positions = 24, .code_bytes = 56},
    V8Version{.major = 12, .minor = 4, .node = 22},
    V8Version{.major = 13, .minor = 6, .node = 24, .shared_name = 24, .shared_script = 40,
              .code_flags = 52, .code_bytes = 56,
              .deopt_literals = 3, .deopt_function = 7, .deopt_inlinings = 8,
              .turbofan_safepoints = {.length = 4, .entries = 12},
              .maglev_safepoints = {.length = 4, .entries = 16, .spare_bytes = 1},
              .deopt_position_mode = 17},
    V8Version{.major = 14, .minor = 6, .node = 26, .shared_name = 24, .shared_script = 40,
              .code_flags = 52, .code_bytes = 56,
              .deopt_literals = 3, .deopt_function = 7, .deopt_inlinings = 8,
              .positions = V8PositionFormat::kFlaggedOffsets,
              .turbofan_safepoints = {.length = 4, .entries = 12},
              .maglev_safepoints = {.length = 4, .entries = 16, .spare_bytes = 1},
              .deopt_position_mode = 17},
};
// clang-format on

// Instance types. One that the version lacks matches no object.
struct V8Types {
  int shared = -1, shared_wrapper = -1, scope_info = -1, script = -1, debug_info = -1;
  int bytecode = -1, interpreter_data = -1, code = -1, instruction_stream = -1;
  int byte_array = -1, trusted_byte_array = -1;
};

struct V8Layout {
  V8Version version;
  v8_layout frames{};
  V8Types types;
  uint16_t bytecode_data = 0;
  uint16_t scope_first_variable = 0;  // an index
  unsigned baseline_kind = 0;         // Maglev's and TurboFan's follow it
  std::string bytecode_sizes;         // see v8_baseline_bytecode_offset; empty if the file lacks it
};

}  // namespace alloctrace::symbolizer

// Where each version of CPython keeps what a walk needs, in its usual build for a 64-bit processor.
// The figures are offsetof() in its headers.
#pragma once

#include <array>

#include "abi/runtimes.h"
#include "symbolizer/runtimes/cpython_lines.h"

namespace alloctrace::symbolizer {

// From 3.13, _PyRuntime begins with a table of offsets, some of which move between patch releases.
// This is where that table has a field of the layout.
struct DebugOffset {
  __u16 python_layout::*field = nullptr;
  uint16_t place = 0;
};

inline constexpr size_t kDebugFreeThreadedPlace = 16;
inline constexpr size_t kDebugInterpretersPlace = 40;

struct PythonVersion {
  unsigned minor = 0;
  PythonLineFormat lines = PythonLineFormat::kLocations;
  python_layout layout{};  // `interpreters` counts from _PyRuntime
  std::array<DebugOffset, 14> debug_offsets{};
};

// clang-format off
inline constexpr python_layout kPython39{
    .interpreters = 32, .interpreter_threads = 8,
    .thread_next = 8, .thread_id = 176, .thread_frame = 24,
    .frame_previous = 24, .frame_code = 32, .frame_instruction = 104,
    .code_first_line = 40, .code_name = 112, .code_file = 104, .code_lines = 120,
    .ascii_text = 48, .wide_text = 72, .instruction_bytes = 1};

inline constexpr python_layout kPython310{
    .interpreters = 32, .interpreter_threads = 8,
    .thread_next = 8, .thread_id = 176, .thread_frame = 24,
    .frame_previous = 24, .frame_code = 32, .frame_instruction = 96,
    .code_first_line = 40, .code_name = 112, .code_file = 104, .code_lines = 120,
    .ascii_text = 48, .wide_text = 72, .instruction_bytes = 2};

inline constexpr python_layout kPython311{
    .interpreters = 40, .interpreter_threads = 16,
    .thread_next = 8, .thread_id = 152, .thread_frame = 8, .thread_cframe = 56,
    .frame_previous = 48, .frame_code = 32, .frame_instruction = 56, .frame_is_entry = 68,
    .frame_owner = 69,
    .code_first_line = 72, .code_name = 128, .code_file = 112, .code_lines = 136,
    .code_bytecode = 184, .code_first_traceable = 168,
    .ascii_text = 48, .wide_text = 72};

inline constexpr python_layout kPython312{
    .interpreters = 40, .interpreter_threads = 72,
    .thread_next = 8, .thread_id = 136, .thread_frame = 0, .thread_cframe = 56,
    .frame_previous = 8, .frame_code = 0, .frame_instruction = 56, .frame_owner = 70,
    .code_first_line = 68, .code_name = 128, .code_file = 112, .code_lines = 136,
    .code_bytecode = 192, .code_first_traceable = 176,
    .ascii_text = 40, .wide_text = 56};

inline constexpr std::array<PythonVersion, 6> kPythonVersions{{
    {9, PythonLineFormat::kIncrements, kPython39},
    {10, PythonLineFormat::kRanges, kPython310},
    {11, PythonLineFormat::kLocations, kPython311},
    {12, PythonLineFormat::kLocations, kPython312},
    {13, PythonLineFormat::kLocations, {.code_first_traceable = 184, .ascii_text = 40, .wide_text = 56},
     {{{&python_layout::interpreter_next, 64}, {&python_layout::interpreter_threads, 72},
       {&python_layout::thread_next, 168}, {&python_layout::thread_frame, 184}, {&python_layout::thread_id, 192},
       {&python_layout::frame_previous, 232}, {&python_layout::frame_code, 240}, {&python_layout::frame_instruction, 248},
       {&python_layout::frame_owner, 264},
       {&python_layout::code_file, 280}, {&python_layout::code_name, 296}, {&python_layout::code_lines, 304},
       {&python_layout::code_first_line, 312}, {&python_layout::code_bytecode, 344}}}},
    {14, PythonLineFormat::kLocations, {.code_first_traceable = 192, .ascii_text = 40, .wide_text = 56},
     {{{&python_layout::interpreter_next, 64}, {&python_layout::interpreter_threads, 72},
       {&python_layout::thread_next, 192}, {&python_layout::thread_frame, 208}, {&python_layout::thread_id, 216},
       {&python_layout::frame_previous, 256}, {&python_layout::frame_code, 264}, {&python_layout::frame_instruction, 272},
       {&python_layout::frame_owner, 288},
       {&python_layout::code_file, 320}, {&python_layout::code_name, 336}, {&python_layout::code_lines, 344},
       {&python_layout::code_first_line, 352}, {&python_layout::code_bytecode, 384}}}},
}};
// clang-format on

}  // namespace alloctrace::symbolizer

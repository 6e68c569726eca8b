// Finds the source position of a frame, in each of V8's tiers.
//
//   interpreted   bytecode offset -> the bytecode's positions
//   baseline      pc -> bytecode offset -> the same
//   Maglev        return address -> safepoint -> the note on its deoptimisation
//   TurboFan      pc -> the code's positions
//
// In the last two, a position may lie in an inlined call, which has a position in turn.
#pragma once

#include <vector>

#include "symbolizer/runtimes/v8_heap.h"

namespace alloctrace::symbolizer {

struct V8Call {
  uint64_t shared = 0;     // a SharedFunctionInfo, yet to be checked
  int32_t character = -1;  // in its script; negative when unknown
  bool may_hide_calls = false;
};

// Innermost first. The last is always the frame's own function.
std::vector<V8Call> v8_calls_of(const V8Heap& heap, const runtime_frame& frame, uint64_t pc);

}  // namespace alloctrace::symbolizer

#pragma once

#include <cstdint>
#include <optional>

#include "abi/unwind_rule.h"
#include "symbolizer/unwind/machine_code.h"

namespace alloctrace::symbolizer {

// What the instructions since a function's entry have done to its frame. Places are in bytes below
// the CFA. The default is the layout at the entry.
struct FrameLayout {
  static constexpr int32_t kWord = 8;
  static constexpr int32_t kUnknown = -1;
  static constexpr int32_t kInRegister = 0;

  int32_t sp = kWord;
  int32_t fp = kUnknown;
  int32_t callers_fp = kInRegister;
  int32_t callers_bx = kInRegister;
  bool is_outermost = false;

  bool knows_cfa() const { return sp != kUnknown || fp != kUnknown; }
  bool has_frame_pointer() const { return fp == 2 * kWord && callers_fp == fp; }

  // Nothing if the instruction pops the return address.
  std::optional<FrameLayout> after(const FrameEffect& effect) const;

  // What holds on both paths into an instruction. Nothing if they disagree about the CFA.
  std::optional<FrameLayout> merged_with(const FrameLayout& other) const;

  unwind_rule rule() const;

  friend bool operator==(const FrameLayout&, const FrameLayout&) = default;
};

}  // namespace alloctrace::symbolizer

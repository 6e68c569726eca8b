// What inferring unwind rules needs to know of machine code. Each architecture implements it in a
// file of its own.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "symbolizer/elf/instruction.h"

namespace alloctrace::symbolizer {

// What one instruction does to the registers that the unwinder follows. A call counts as having
// returned.
struct FrameEffect {
  enum Kind : uint8_t {
    kNone,
    kPush,
    kPop,
    kGrow,      // SP -= amount
    kFpFromSp,  // FP = SP + amount
    kSpFromFp,  // SP = FP + amount
    kLeave,     // SP = FP, and FP is popped
    kLoseSp,
    kClearFp,
  };
  enum Register : uint8_t { kOther = 0, kFp = 1, kBx = 2 };

  int32_t amount = 0;
  Kind kind = kNone;
  Register operand = kOther;  // of a push or a pop
  uint8_t overwritten = 0;    // a set of Register
};

struct FrameInstruction {
  // Of a direct jump or call. For any other instruction, an address that it computes or, if it is
  // an indirect jump, the fixed place from which it reads its target. Otherwise 0.
  ElfAddress target;
  FrameEffect effect;
  Flow flow = Flow::kNext;
  uint8_t bytes = 0;
};

// The instruction at the start of `code`, which is loaded at `address`.
std::optional<FrameInstruction> decode_frame_instruction(std::string_view code, ElfAddress address);

// The length of the no-op or filler byte at the start of `code`, or 0. It is quick.
unsigned padding_bytes(std::string_view code);

// Whether it is the trap that linkers put between functions.
bool is_function_filler(char byte);

// The length of the rt_sigreturn call at the start of `code`, or 0.
unsigned sigreturn_bytes(std::string_view code);

bool starts_with_frame_pointer_setup(std::string_view code);

// Whether `code` only jumps through a slot that the loader fills.
bool is_plt_entry(std::string_view code);

}  // namespace alloctrace::symbolizer

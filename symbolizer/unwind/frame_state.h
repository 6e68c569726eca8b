#pragma once

#include <cstdint>
#include <string_view>

namespace alloctrace::symbolizer {

// DWARF's numbers for the registers that the unwinder follows.
struct FrameRegisters {
  uint64_t sp = 0;
  uint64_t fp = 0;
  uint64_t bx = 0;
  unsigned word_bytes = 8;
};

// Where the caller's value of a register is.
struct RegisterRule {
  enum Kind {
    kUnchanged,
    kUndefined,
    kSavedAtCfa,  // at CFA + offset
    kSavedAtFp,   // at FP + offset
    kIsCfa,       // the value is CFA + offset
    kElsewhere,
  };

  Kind kind = kUnchanged;
  int64_t offset = 0;

  friend bool operator==(const RegisterRule&, const RegisterRule&) = default;
};

// One row of DWARF's call frame table, cut down to the registers that the unwinder follows.
struct FrameState {
  uint64_t cfa_register = UINT64_MAX;
  int64_t cfa_offset = 0;
  std::string_view cfa_expression;  // if not empty, it holds instead of the two above
  RegisterRule return_address;
  RegisterRule sp;
  RegisterRule fp;
  RegisterRule bx;
};

}  // namespace alloctrace::symbolizer

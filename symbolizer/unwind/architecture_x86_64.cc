#include <dwarf.h>
#include <elf.h>

#include <utility>

#include "abi/arch.h"
#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/unwind/architecture.h"

namespace alloctrace::symbolizer {
namespace {

constexpr unwind_rule kUnsupported{.kind = UNWIND_UNSUPPORTED};

// `base` is the kind of rule that the slot counts from.
int8_t slot_of(const RegisterRule& rule, RegisterRule::Kind base, int64_t word) {
  if (rule.kind == RegisterRule::kUnchanged) return UNWIND_SLOT_UNCHANGED;
  const int64_t slot = rule.offset / word;
  const bool fits = rule.offset % word == 0 && slot != 0 && std::in_range<int8_t>(slot);
  return static_cast<int8_t>(rule.kind == base && fits ? slot : int64_t{UNWIND_SLOT_LOST});
}

// N, if `expression` is *(register + N).
std::optional<int32_t> loaded_from(std::string_view expression, uint64_t number) {
  ByteReader reader(expression);
  if (reader.read<uint8_t>() != DW_OP_breg0 + number) return std::nullopt;
  const int64_t offset = reader.sleb();
  if (reader.read<uint8_t>() != DW_OP_deref || !reader.at_end() ||
      !std::in_range<int32_t>(offset)) {
    return std::nullopt;
  }
  return static_cast<int32_t>(offset);
}

unwind_rule expression_rule(const FrameState& state, const FrameRegisters& registers) {
  if (plt_push_end(state, registers)) {
    return {.cfa_offset = static_cast<int32_t>(registers.word_bytes), .kind = UNWIND_PLT};
  }
  const auto offset = loaded_from(state.cfa_expression, registers.fp);
  if (!offset || state.fp != RegisterRule{RegisterRule::kSavedAtFp, 0}) return kUnsupported;
  return {.cfa_offset = *offset,
          .kind = UNWIND_REALIGNED,
          .bx_slot = slot_of(state.bx, RegisterRule::kSavedAtFp, registers.word_bytes)};
}

}  // namespace

std::optional<FrameRegisters> frame_registers(uint16_t elf_machine, unsigned word_bytes) {
  if (elf_machine == EM_X86_64 && word_bytes == 8) return FrameRegisters{7, 6, 3, 8};
  if (elf_machine == EM_386 && word_bytes == 4) return FrameRegisters{4, 5, 3, 4};
  return std::nullopt;
}

unwind_rule compact_rule(const FrameState& state, bool is_signal_frame,
                         const FrameRegisters& registers) {
  const int64_t word = registers.word_bytes;
  if (state.return_address.kind == RegisterRule::kUndefined) return {.kind = UNWIND_ROOT};
  if (is_signal_frame) {
    // i386 has two kinds of signal frame, which the place of the saved SP tells apart.
    const auto saved_sp = loaded_from(state.cfa_expression, registers.sp);
    if (saved_sp && (word == 4 || *saved_sp == SIGNAL_CONTEXT_SP)) {
      return {.cfa_offset = *saved_sp, .kind = UNWIND_SIGNAL};
    }
  }
  const bool is_sp_the_cfa = state.sp.kind == RegisterRule::kUnchanged ||
                             state.sp == RegisterRule{RegisterRule::kIsCfa, 0};
  if (!is_sp_the_cfa || state.return_address != RegisterRule{RegisterRule::kSavedAtCfa, -word}) {
    return kUnsupported;
  }
  if (!state.cfa_expression.empty()) return expression_rule(state, registers);
  if (!std::in_range<int32_t>(state.cfa_offset)) return kUnsupported;

  unwind_rule rule{.cfa_offset = static_cast<int32_t>(state.cfa_offset),
                   .fp_slot = slot_of(state.fp, RegisterRule::kSavedAtCfa, word),
                   .bx_slot = slot_of(state.bx, RegisterRule::kSavedAtCfa, word)};
  if (state.cfa_register == registers.sp) {
    rule.kind = UNWIND_SP;
  } else if (state.cfa_register == registers.fp) {
    rule.kind = UNWIND_FP;
  } else if (state.cfa_register == registers.bx) {
    rule.kind = UNWIND_BX;
  } else {
    return kUnsupported;
  }
  return rule;
}

// Linkers write SP + word + ((PC & 15) >= N ? word : 0).
std::optional<uint64_t> plt_push_end(const FrameState& state, const FrameRegisters& registers) {
  constexpr size_t kPositionOfN = 6;
  if (state.cfa_expression.size() <= kPositionOfN) return std::nullopt;
  const auto literal = static_cast<uint8_t>(state.cfa_expression[kPositionOfN]);
  if (literal <= DW_OP_lit0 || literal > DW_OP_lit15) return std::nullopt;
  const bool is_64_bit = registers.word_bytes == 8;
  const uint8_t sp = is_64_bit ? DW_OP_breg7 : DW_OP_breg4;
  const uint8_t pc = is_64_bit ? DW_OP_breg16 : DW_OP_breg8;
  const uint8_t shift = is_64_bit ? DW_OP_lit3 : DW_OP_lit2;
  const auto word = static_cast<uint8_t>(registers.word_bytes);
  const uint8_t expected[] = {sp,      word,     pc,    0,         DW_OP_lit15, DW_OP_and,
                              literal, DW_OP_ge, shift, DW_OP_shl, DW_OP_plus};
  const std::string_view bytes(reinterpret_cast<const char*>(expected), sizeof expected);
  if (state.cfa_expression != bytes) return std::nullopt;
  return literal - DW_OP_lit0;
}

bool is_context_root(std::string_view code, const unwind_rule& first,
                     const FrameRegisters& registers) {
  constexpr std::string_view kEndbr64 = "\xf3\x0f\x1e\xfa";
  constexpr std::string_view kMovRbxToRsp = "\x48\x89\xdc";
  // The cold part of a function with a variable-length array can start alike, but inside a frame.
  if (registers.word_bytes != 8 || first.kind != UNWIND_SP || first.cfa_offset != 8) return false;
  if (code.starts_with(kEndbr64)) code.remove_prefix(kEndbr64.size());
  return code.starts_with(kMovRbxToRsp);
}

}  // namespace alloctrace::symbolizer

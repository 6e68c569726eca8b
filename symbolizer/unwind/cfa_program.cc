#include "symbolizer/unwind/cfa_program.h"

#include <dwarf.h>

#include <algorithm>

namespace alloctrace::symbolizer {
namespace {

constexpr uint8_t kOperandBits = 0x3f;
constexpr size_t kMaxRemembered = 64;
constexpr size_t kMaxCommonBytes = 1024;  // they run again for every FDE

}  // namespace

CfaProgram::CfaProgram(const FrameEntry& entry, const FrameRegisters& registers)
    : entry_(entry), registers_(registers), reader_(entry.common->instructions), end_(entry.start) {
  if (entry.common->instructions.size() > kMaxCommonBytes || run_until_advance() != 0) {
    reader_.fail();
  }
  initial_ = state_;
  if (!reader_.failed()) reader_ = ByteReader(entry.instructions);
}

bool CfaProgram::next() {
  if (end_ == entry_.end) return false;
  start_ = end_;
  const uint64_t advance = run_until_advance();
  if (reader_.failed()) state_ = {};
  end_ = advance == 0 ? entry_.end : start_ + std::min(advance, entry_.end - start_);
  return true;
}

// The bytes of code for which the state then holds; 0 at the end of the instructions.
uint64_t CfaProgram::run_until_advance() {
  while (!reader_.at_end()) {
    const uint64_t advance = execute(reader_.read<uint8_t>()) * entry_.common->code_factor;
    if (advance != 0) return advance;
  }
  return 0;
}

uint64_t CfaProgram::execute(uint8_t opcode) {
  const uint8_t operand = opcode & kOperandBits;
  switch (opcode & ~kOperandBits) {
    case DW_CFA_advance_loc: return operand;
    case DW_CFA_offset:
      set(operand, {RegisterRule::kSavedAtCfa, factored(reader_.uleb())});
      return 0;
    case DW_CFA_restore: restore(operand); return 0;
    default: break;
  }
  switch (opcode) {
    case DW_CFA_nop: break;
    case DW_CFA_advance_loc1: return reader_.read<uint8_t>();
    case DW_CFA_advance_loc2: return reader_.read<uint16_t>();
    case DW_CFA_advance_loc4: return reader_.read<uint32_t>();
    case DW_CFA_def_cfa_offset: state_.cfa_offset = static_cast<int64_t>(reader_.uleb()); break;
    case DW_CFA_def_cfa_offset_sf: state_.cfa_offset = factored(reader_.sleb()); break;
    case DW_CFA_def_cfa_expression:
      state_.cfa_expression = reader_.take(reader_.uleb());
      if (state_.cfa_expression.empty()) reader_.fail();
      break;
    case DW_CFA_GNU_args_size: reader_.uleb(); break;
    case DW_CFA_remember_state:
      remembered_.push_back(state_);
      if (remembered_.size() > kMaxRemembered) reader_.fail();
      break;
    case DW_CFA_restore_state:
      if (remembered_.empty()) {
        reader_.fail();
      } else {
        state_ = remembered_.back();
        remembered_.pop_back();
      }
      break;
    default: execute_extended(opcode);
  }
  return 0;
}

// The instructions whose first operand is a register.
void CfaProgram::execute_extended(uint8_t opcode) {
  const uint64_t number = reader_.uleb();
  switch (opcode) {
    case DW_CFA_def_cfa: return define_cfa(number, static_cast<int64_t>(reader_.uleb()));
    case DW_CFA_def_cfa_sf: return define_cfa(number, factored(reader_.sleb()));
    case DW_CFA_def_cfa_register: return define_cfa(number, state_.cfa_offset);
    case DW_CFA_restore_extended: return restore(number);
    case DW_CFA_undefined: return set(number, {RegisterRule::kUndefined});
    case DW_CFA_same_value: return set(number, {RegisterRule::kUnchanged});
    case DW_CFA_offset_extended:
      return set(number, {RegisterRule::kSavedAtCfa, factored(reader_.uleb())});
    case DW_CFA_offset_extended_sf:
      return set(number, {RegisterRule::kSavedAtCfa, factored(reader_.sleb())});
    case DW_CFA_GNU_negative_offset_extended:
      return set(number, {RegisterRule::kSavedAtCfa, factored(-reader_.uleb())});
    case DW_CFA_val_offset: return set(number, {RegisterRule::kIsCfa, factored(reader_.uleb())});
    case DW_CFA_val_offset_sf: return set(number, {RegisterRule::kIsCfa, factored(reader_.sleb())});
    case DW_CFA_register:
      return set(number,
                 {reader_.uleb() == number ? RegisterRule::kUnchanged : RegisterRule::kElsewhere});
    case DW_CFA_expression: return set(number, read_saved_at_expression());
    case DW_CFA_val_expression:
      reader_.take(reader_.uleb());
      return set(number, {RegisterRule::kElsewhere});
    default: return reader_.fail();
  }
}

void CfaProgram::define_cfa(uint64_t number, int64_t offset) {
  state_.cfa_register = number;
  state_.cfa_offset = offset;
  state_.cfa_expression = {};
}

void CfaProgram::set(uint64_t number, RegisterRule rule) {
  if (const auto member = rule_of(number)) state_.*member = rule;
}

void CfaProgram::restore(uint64_t number) {
  if (const auto member = rule_of(number)) state_.*member = initial_.*member;
}

RegisterRule FrameState::*CfaProgram::rule_of(uint64_t number) const {
  if (number == entry_.common->return_register) return &FrameState::return_address;
  if (number == registers_.fp) return &FrameState::fp;
  if (number == registers_.bx) return &FrameState::bx;
  if (number == registers_.sp) return &FrameState::sp;
  return nullptr;
}

RegisterRule CfaProgram::read_saved_at_expression() {
  ByteReader expression(reader_.take(reader_.uleb()));
  const bool is_from_fp = expression.read<uint8_t>() == DW_OP_breg0 + registers_.fp;
  const int64_t offset = expression.sleb();
  if (!is_from_fp || !expression.at_end() || expression.failed()) return {RegisterRule::kElsewhere};
  return {RegisterRule::kSavedAtFp, offset};
}

// Unsigned, so that absurd operands wrap instead of overflowing.
int64_t CfaProgram::factored(uint64_t value) const {
  return static_cast<int64_t>(value * static_cast<uint64_t>(entry_.common->data_factor));
}

}  // namespace alloctrace::symbolizer

#include <Zydis/Zydis.h>

#include <span>

#include "symbolizer/unwind/machine_code.h"

namespace alloctrace::symbolizer {
namespace {

using Operands = std::span<const ZydisDecodedOperand>;

std::string_view after_landing_mark(std::string_view code) {
  constexpr std::string_view kMark = "\xf3\x0f\x1e\xfa";  // endbr64
  return code.starts_with(kMark) ? code.substr(kMark.size()) : code;
}

bool is_register(const ZydisDecodedOperand& operand, ZydisRegister wanted) {
  return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && operand.reg.value == wanted;
}

FrameEffect::Register followed_register(ZydisRegister whole) {
  if (whole == ZYDIS_REGISTER_RBP) return FrameEffect::kFp;
  return whole == ZYDIS_REGISTER_RBX ? FrameEffect::kBx : FrameEffect::kOther;
}

// N, if the instruction sets its first operand to `source` + N.
std::optional<int32_t> copied_from(ZydisMnemonic mnemonic, Operands operands,
                                   ZydisRegister source) {
  if (mnemonic == ZYDIS_MNEMONIC_MOV && is_register(operands[1], source)) return 0;
  if (mnemonic != ZYDIS_MNEMONIC_LEA || operands[1].mem.base != source ||
      operands[1].mem.index != ZYDIS_REGISTER_NONE) {
    return std::nullopt;
  }
  return static_cast<int32_t>(operands[1].mem.disp.value);
}

FrameEffect effect_on_sp(const ZydisDecodedInstruction& raw, Operands operands) {
  const auto push_or_pop = [&](FrameEffect::Kind kind) -> FrameEffect {
    if (raw.operand_width != 64) return {.kind = FrameEffect::kLoseSp};
    const bool has_register = operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER;
    return {0, kind, has_register ? followed_register(operands[0].reg.value) : FrameEffect::kOther};
  };
  switch (raw.mnemonic) {
    case ZYDIS_MNEMONIC_CALL:
    case ZYDIS_MNEMONIC_RET: return {};
    case ZYDIS_MNEMONIC_LEAVE: return {.kind = FrameEffect::kLeave};
    case ZYDIS_MNEMONIC_PUSHFQ: return {.kind = FrameEffect::kPush};
    case ZYDIS_MNEMONIC_POPFQ: return {.kind = FrameEffect::kPop};
    case ZYDIS_MNEMONIC_PUSH: return push_or_pop(FrameEffect::kPush);
    default: break;
  }
  if (!is_register(operands[0], ZYDIS_REGISTER_RSP)) {
    return raw.mnemonic == ZYDIS_MNEMONIC_POP ? push_or_pop(FrameEffect::kPop)
                                              : FrameEffect{.kind = FrameEffect::kLoseSp};
  }
  if ((raw.mnemonic == ZYDIS_MNEMONIC_SUB || raw.mnemonic == ZYDIS_MNEMONIC_ADD) &&
      operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
    const int64_t value = operands[1].imm.value.s;
    return {static_cast<int32_t>(raw.mnemonic == ZYDIS_MNEMONIC_SUB ? value : -value),
            FrameEffect::kGrow};
  }
  if (const auto added = copied_from(raw.mnemonic, operands, ZYDIS_REGISTER_RSP))
    return {static_cast<int32_t>(-int64_t{*added}), FrameEffect::kGrow};
  if (const auto added = copied_from(raw.mnemonic, operands, ZYDIS_REGISTER_RBP))
    return {*added, FrameEffect::kSpFromFp};
  return {.kind = FrameEffect::kLoseSp};
}

// Decoding the operands doubles the time, and the commonest instructions name all of theirs in
// the ModR/M byte. rbx, rsp and rbp are 3 to 5 there, and bh is 7.
bool may_write_followed_register(const ZydisDecodedInstruction& raw) {
  const auto is_followed = [&](unsigned number, unsigned extension) {
    return extension == 0 && number >= 3 && (number <= 5 || raw.operand_width == 8);
  };
  switch (raw.mnemonic) {
    case ZYDIS_MNEMONIC_CMP:
    case ZYDIS_MNEMONIC_TEST: return false;
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVZX:
    case ZYDIS_MNEMONIC_LEA:
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_OR:
    case ZYDIS_MNEMONIC_XOR:
      return (raw.attributes & ZYDIS_ATTRIB_HAS_MODRM) == 0 ||
             is_followed(raw.raw.modrm.reg, raw.raw.rex.R) ||
             (raw.raw.modrm.mod == 3 && is_followed(raw.raw.modrm.rm, raw.raw.rex.B));
    default: return raw.operand_count != 0;
  }
}

FrameEffect frame_effect_of(const ZydisDecodedInstruction& raw, Operands operands) {
  bool sets_sp = false;
  uint8_t overwritten = 0;
  for (const ZydisDecodedOperand& operand : operands) {
    if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER ||
        (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0) {
      continue;
    }
    const ZydisRegister whole =
        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value);
    sets_sp |= whole == ZYDIS_REGISTER_RSP;
    overwritten |= followed_register(whole);
  }
  FrameEffect effect = sets_sp ? effect_on_sp(raw, operands) : FrameEffect{};
  if (effect.kind == FrameEffect::kPop || effect.kind == FrameEffect::kLeave) return effect;
  effect.overwritten = overwritten;
  if (sets_sp || overwritten != FrameEffect::kFp) return effect;

  const auto added = copied_from(raw.mnemonic, operands, ZYDIS_REGISTER_RSP);
  if (added && is_register(operands[0], ZYDIS_REGISTER_RBP)) {
    effect.kind = FrameEffect::kFpFromSp;
    effect.amount = *added;
  } else if (raw.mnemonic == ZYDIS_MNEMONIC_XOR && raw.operand_width >= 32 &&
             is_register(operands[1], operands[0].reg.value)) {
    effect.kind = FrameEffect::kClearFp;
  }
  return effect;
}

}  // namespace

std::optional<FrameInstruction> decode_frame_instruction(std::string_view code,
                                                         ElfAddress address) {
  ZydisDecoder long_mode;
  ZydisDecoderInit(&long_mode, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecoderContext context;
  ZydisDecodedInstruction raw;
  ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
  if (!ZYAN_SUCCESS(
          ZydisDecoderDecodeInstruction(&long_mode, &context, code.data(), code.size(), &raw))) {
    return std::nullopt;
  }
  FrameInstruction instruction{.bytes = raw.length};
  const ElfAddress end = address + raw.length;
  const bool is_direct = raw.raw.imm[0].is_relative != 0;
  if (is_direct) {
    instruction.target = end + static_cast<uint64_t>(raw.raw.imm[0].value.s);
  } else if ((raw.attributes & ZYDIS_ATTRIB_IS_RELATIVE) != 0 &&
             (raw.mnemonic == ZYDIS_MNEMONIC_LEA || raw.mnemonic == ZYDIS_MNEMONIC_JMP)) {
    instruction.target = end + static_cast<uint64_t>(raw.raw.disp.value);
  }
  switch (raw.mnemonic) {
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_HLT: instruction.flow = Flow::kTrap; break;
    case ZYDIS_MNEMONIC_JMP:
      instruction.flow = is_direct ? Flow::kJump : Flow::kIndirectJump;
      break;
    case ZYDIS_MNEMONIC_CALL: instruction.flow = Flow::kCall; break;
    case ZYDIS_MNEMONIC_RET: instruction.flow = Flow::kReturn; break;
    default: instruction.flow = is_direct ? Flow::kBranch : Flow::kNext; break;
  }
  if (instruction.flow != Flow::kNext || !may_write_followed_register(raw)) return instruction;
  if (!ZYAN_SUCCESS(
          ZydisDecoderDecodeOperands(&long_mode, &context, &raw, operands, raw.operand_count))) {
    return std::nullopt;
  }
  instruction.effect = frame_effect_of(raw, {operands, raw.operand_count});
  return instruction;
}

bool is_function_filler(char byte) { return byte == '\xcc'; }

unsigned padding_bytes(std::string_view code) {
  if (code.empty()) return 0;
  if (code[0] == '\0' || is_function_filler(code[0])) return 1;
  const size_t prefixes = code.substr(0, kMaxInstructionBytes).find_first_not_of("\x66\x2e");
  if (prefixes == std::string_view::npos) return 0;
  const std::string_view rest = code.substr(prefixes);
  size_t bytes = rest[0] == '\x90' ? 1 : 0;
  if (rest.size() >= 3 && rest.starts_with("\x0f\x1f")) {
    switch (static_cast<uint8_t>(rest[2])) {  // the forms that assemblers use
      case 0x00: bytes = 3; break;
      case 0x40: bytes = 4; break;
      case 0x44: bytes = 5; break;
      case 0x80: bytes = 7; break;
      case 0x84: bytes = 8; break;
      default: break;
    }
  }
  return bytes != 0 && bytes <= rest.size() ? static_cast<unsigned>(prefixes + bytes) : 0;
}

unsigned sigreturn_bytes(std::string_view code) {
  using namespace std::string_view_literals;
  // mov $15 to rax or eax; syscall
  for (const auto call : {"\x48\xc7\xc0\x0f\0\0\0\x0f\x05"sv, "\xb8\x0f\0\0\0\x0f\x05"sv}) {
    if (code.starts_with(call)) return static_cast<unsigned>(call.size());
  }
  return 0;
}

bool starts_with_frame_pointer_setup(std::string_view code) {
  code = after_landing_mark(code);
  // push %rbp, and either encoding of mov %rsp,%rbp
  return code.starts_with("\x55\x48\x89\xe5") || code.starts_with("\x55\x48\x8b\xec");
}

bool is_plt_entry(std::string_view code) {
  code = after_landing_mark(code);
  return code.starts_with("\xff\x25") || code.starts_with("\xf2\xff\x25");  // [bnd] jmp *N(%rip)
}

}  // namespace alloctrace::symbolizer

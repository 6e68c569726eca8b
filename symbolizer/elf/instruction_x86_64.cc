#include <Zydis/Zydis.h>
#include <elf.h>

#include <algorithm>
#include <array>
#include <span>

#include "symbolizer/elf/instruction.h"

namespace alloctrace::symbolizer {
namespace {

const ZydisDecoder* decoder() {
  static const ZydisDecoder instance = [] {
    ZydisDecoder made;
    ZydisDecoderInit(&made, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return made;
  }();
  return &instance;
}

bool is_relative(const ZydisDecodedInstruction& raw) { return raw.raw.imm[0].is_relative != 0; }

Flow flow_of(const ZydisDecodedInstruction& raw) {
  switch (raw.mnemonic) {
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_HLT: return Flow::kTrap;
    case ZYDIS_MNEMONIC_JMP: return is_relative(raw) ? Flow::kJump : Flow::kIndirectJump;
    case ZYDIS_MNEMONIC_CALL: return Flow::kCall;
    default: break;
  }
  if (raw.meta.category == ZYDIS_CATEGORY_RET) {
    return raw.meta.branch_type == ZYDIS_BRANCH_TYPE_NEAR ? Flow::kReturn : Flow::kIndirectJump;
  }
  return is_relative(raw) ? Flow::kBranch : Flow::kNext;
}

// The kernel refuses a probe on an instruction with a CS, DS, ES or SS prefix, which branch hints
// and long nops have. Older ones also refuse the two-byte nop, as a branch of 16 bits.
bool has_refused_prefix(const ZydisDecodedInstruction& raw) {
  return std::ranges::any_of(std::span(raw.raw.prefixes, raw.raw.prefix_count), [&](auto& prefix) {
    return (prefix.value & 0xe7) == 0x26 || (prefix.value == 0x66 && raw.opcode == 0x90);
  });
}

// As the kernel's arch/x86/kernel/uprobes.c decides. Calls are left out: before Linux 7.2 a probe
// on one does not push on the shadow stack, and kills a process that has one.
Emulation emulation_of(const ZydisDecodedInstruction& raw, std::string_view code) {
  if (raw.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY || has_refused_prefix(raw)) {
    return Emulation::kNever;
  }
  const uint8_t opcode = raw.opcode;
  const bool is_one_byte_map = raw.opcode_map == ZYDIS_OPCODE_MAP_DEFAULT;
  if (raw.mnemonic == ZYDIS_MNEMONIC_NOP) {
    if (raw.length == 1) return Emulation::kAlways;
    return is_one_byte_map || opcode == 0x1f ? Emulation::kOnRecentKernels : Emulation::kNever;
  }
  bool emulated = false;
  if (is_one_byte_map && (opcode & 0xf8) == 0x50) {  // push of a register
    emulated = raw.length == 1 || (raw.length == 2 && code[0] == 0x41);
  } else if (is_relative(raw) && (raw.attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE) == 0) {
    emulated = is_one_byte_map ? opcode == 0xe9 || opcode == 0xeb || (opcode & 0xf0) == 0x70
                               : (opcode & 0xf0) == 0x80;
  }
  return emulated ? Emulation::kAlways : Emulation::kNever;
}

bool is_scratch(ZydisRegister written) {
  switch (ZydisRegisterGetClass(written)) {
    case ZYDIS_REGCLASS_FLAGS:
    case ZYDIS_REGCLASS_XMM: return true;
    default: break;
  }
  const ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, written);
  return whole == ZYDIS_REGISTER_RAX || whole == ZYDIS_REGISTER_R10 || whole == ZYDIS_REGISTER_R11;
}

ZydisRegister whole_of(ZydisRegister part) {
  return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);
}

bool reads(const ZydisDecodedOperand& operand, ZydisRegister whole) {
  if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY)
    return whole_of(operand.mem.base) == whole || whole_of(operand.mem.index) == whole;
  return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && whole_of(operand.reg.value) == whole &&
         (operand.actions & ZYDIS_OPERAND_ACTION_MASK_READ) != 0;
}

// In the order of their DWARF numbers.
constexpr std::array kRegisters{
    ZYDIS_REGISTER_RAX, ZYDIS_REGISTER_RDX, ZYDIS_REGISTER_RCX, ZYDIS_REGISTER_RBX,
    ZYDIS_REGISTER_RSI, ZYDIS_REGISTER_RDI, ZYDIS_REGISTER_RBP, ZYDIS_REGISTER_RSP,
    ZYDIS_REGISTER_R8,  ZYDIS_REGISTER_R9,  ZYDIS_REGISTER_R10, ZYDIS_REGISTER_R11,
    ZYDIS_REGISTER_R12, ZYDIS_REGISTER_R13, ZYDIS_REGISTER_R14, ZYDIS_REGISTER_R15};

bool is_argument(ZydisRegister whole) {
  return whole == ZYDIS_REGISTER_RDI || whole == ZYDIS_REGISTER_RSI ||
         whole == ZYDIS_REGISTER_RDX || whole == ZYDIS_REGISTER_RCX || whole == ZYDIS_REGISTER_R8 ||
         whole == ZYDIS_REGISTER_R9;
}

MovedInstruction with_link(uint8_t offset, std::string opcode, int64_t target) {
  const auto link_at = static_cast<uint8_t>(opcode.size());
  return {offset, std::move(opcode) + std::string(4, '\0'), link_at, target};
}

}  // namespace

bool can_decode(uint16_t elf_machine, unsigned word_bytes) {
  return elf_machine == EM_X86_64 && word_bytes == 8;
}

bool is_linkage_relocation(uint32_t type) {
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
}

bool is_resolver_relocation(uint32_t type) { return type == R_X86_64_IRELATIVE; }

std::optional<Instruction> decode(std::string_view code, ElfAddress address) {
  ZydisDecodedInstruction raw;
  if (code.empty() || !ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(decoder(), nullptr, code.data(),
                                                                  code.size(), &raw))) {
    return std::nullopt;
  }
  Instruction instruction{.bytes = raw.length,
                          .flow = flow_of(raw),
                          .emulation = emulation_of(raw, code),
                          .is_padding = raw.mnemonic == ZYDIS_MNEMONIC_NOP,
                          .is_landing_mark = raw.mnemonic == ZYDIS_MNEMONIC_ENDBR64};
  if (is_relative(raw)) {
    instruction.target = address + raw.length + static_cast<uint64_t>(raw.raw.imm[0].value.s);
  } else if ((raw.mnemonic == ZYDIS_MNEMONIC_JMP || raw.mnemonic == ZYDIS_MNEMONIC_CALL) &&
             raw.raw.modrm.mod == 0 && raw.raw.modrm.rm == 5) {
    instruction.slot =
        address + raw.length + static_cast<uint64_t>(raw.raw.disp.value);  // *N(%rip)
  }
  instruction.displacement = static_cast<uint64_t>(raw.raw.disp.value);
  if (raw.raw.modrm.mod == 0 && raw.raw.modrm.rm == 5)
    instruction.data = address + raw.length + instruction.displacement;
  return instruction;
}

bool keeps_entry_state(std::string_view code) {
  ZydisDecodedInstruction raw;
  ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(decoder(), code.data(), code.size(), &raw, operands))) {
    return false;
  }
  return std::ranges::all_of(std::span(operands, raw.operand_count), [](const auto& operand) {
    return (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0 ||
           (operand.type == ZYDIS_OPERAND_TYPE_REGISTER && is_scratch(operand.reg.value));
  });
}

std::optional<int64_t> stack_growth(std::string_view code) {
  ZydisDecodedInstruction raw;
  ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(decoder(), code.data(), code.size(), &raw, operands))) {
    return std::nullopt;
  }
  const auto sets_stack_pointer = [](const ZydisDecodedOperand& operand) {
    return operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
           (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0 &&
           ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value) ==
               ZYDIS_REGISTER_RSP;
  };
  if (std::ranges::none_of(std::span(operands, raw.operand_count), sets_stack_pointer)) return 0;
  if (raw.mnemonic == ZYDIS_MNEMONIC_PUSH) return raw.operand_width / 8;
  if (raw.mnemonic == ZYDIS_MNEMONIC_POP && !sets_stack_pointer(operands[0]))
    return -raw.operand_width / 8;
  if (raw.operand_count < 2 || operands[1].type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
    return std::nullopt;
  if (raw.mnemonic == ZYDIS_MNEMONIC_SUB) return operands[1].imm.value.s;
  if (raw.mnemonic == ZYDIS_MNEMONIC_ADD) return -operands[1].imm.value.s;
  return std::nullopt;
}

// A register that is overwritten unread held no argument.
bool is_repeatable(std::string_view code) {
  ZydisDecodedInstruction raw;
  ZydisDecodedOperand all[ZYDIS_MAX_OPERAND_COUNT];
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(decoder(), code.data(), code.size(), &raw, all)) ||
      flow_of(raw) != Flow::kNext) {
    return false;
  }
  if (raw.mnemonic == ZYDIS_MNEMONIC_PUSH || stack_growth(code).value_or(0) > 0) return true;
  const std::span operands(all, raw.operand_count);
  const bool clears = raw.mnemonic == ZYDIS_MNEMONIC_XOR &&
                      all[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
                      all[0].reg.value == all[1].reg.value;
  return std::ranges::all_of(operands, [&](const ZydisDecodedOperand& operand) {
    if ((operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0) return true;
    if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER) return false;
    const ZydisRegister whole = whole_of(operand.reg.value);
    return is_scratch(operand.reg.value) ||
           (is_argument(whole) && (clears || std::ranges::none_of(operands, [&](const auto& other) {
                                     return reads(other, whole);
                                   })));
  });
}

MovedInstruction jump_to(uint8_t offset) { return with_link(offset, "\xe9", offset); }

std::vector<MovedInstruction> move_instruction(std::string_view code, uint8_t offset) {
  ZydisDecodedInstruction raw;
  ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(decoder(), code.data(), code.size(), &raw, operands)) ||
      (raw.attributes & ZYDIS_ATTRIB_HAS_ADDRESSSIZE) != 0 ||
      raw.mnemonic == ZYDIS_MNEMONIC_SYSCALL) {  // the kernel may go back to it
    return {};
  }
  const int64_t end = offset + raw.length;
  const Flow flow = flow_of(raw);
  MovedInstruction moved{offset, std::string(code.substr(0, raw.length))};
  if (is_relative(raw)) {
    const int64_t target = end + raw.raw.imm[0].value.s;
    const bool is_conditional = raw.opcode_map == ZYDIS_OPCODE_MAP_DEFAULT
                                    ? (raw.opcode & 0xf0) == 0x70
                                    : (raw.opcode & 0xf0) == 0x80;
    if (flow == Flow::kBranch && !is_conditional) return {};
    moved = with_link(offset,
                      flow == Flow::kBranch
                          ? std::string{'\x0f', static_cast<char>(0x80 | (raw.opcode & 0x0f))}
                          : "\xe9",
                      target);
  } else if ((raw.attributes & ZYDIS_ATTRIB_IS_RELATIVE) != 0) {
    moved.link_at = raw.raw.disp.offset;
    moved.link_target = end + raw.raw.disp.value;
    if (flow == Flow::kCall) moved.code[raw.raw.modrm.offset] = '\x25';  // jmp *N(%rip)
  } else if (flow == Flow::kCall) {
    return {};
  } else {
    const auto growth = flow == Flow::kNext ? stack_growth(code) : 0;
    moved.stack_growth = growth ? std::optional(static_cast<int32_t>(*growth)) : std::nullopt;
    if (raw.mnemonic == ZYDIS_MNEMONIC_PUSH && operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER) {
      moved.saved_register = static_cast<uint8_t>(
          std::ranges::find(kRegisters, whole_of(operands[0].reg.value)) - kRegisters.begin());
    }
  }
  if (flow != Flow::kCall) return {moved};
  return {{offset, "\x50", 0, 0, 8},               // push %rax
          with_link(offset, "\x48\x8d\x05", end),  // lea END(%rip), %rax
          {offset, "\x48\x87\x04\x24"},            // xchg %rax, (%rsp)
          moved};
}

}  // namespace alloctrace::symbolizer

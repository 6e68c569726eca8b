#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/addresses.h"
#include "symbolizer/elf_summary.h"

// What placing a probe or a jump needs to know of machine code. Each architecture implements it in
// a file of its own.
namespace alloctrace::symbolizer {

enum class Flow {
  kNext,
  kBranch,  // to `target` or to the next instruction
  kJump,    // to `target`
  kCall,    // `target` is 0 for an indirect one
  kIndirectJump,
  kReturn,
  kTrap,
};

// Whether the kernel emulates a probed instruction; single-stepping costs four times as much.
enum class Emulation { kNever, kOnRecentKernels, kAlways };

struct Instruction {
  uint8_t bytes = 0;
  Flow flow = Flow::kNext;
  Emulation emulation = Emulation::kNever;
  bool is_padding = false;
  bool is_landing_mark = false;  // it only marks where an indirect jump may arrive
  ElfAddress target;
  ElfAddress slot;  // where an indirect jump or call reads its target, if that is a fixed place
  // Of an operand in memory: its address if that is fixed, and else what is added to registers.
  ElfAddress data;
  uint64_t displacement = 0;
};

inline constexpr unsigned kMaxInstructionBytes = 15;

bool can_decode(uint16_t elf_machine, unsigned word_bytes);

// Whether the loader fills a slot that has this relocation with the address of its symbol.
bool is_linkage_relocation(uint32_t type);

// Whether the loader fills it with the result of calling the function at its addend.
bool is_resolver_relocation(uint32_t type);

// The instruction at the start of `code`, which is loaded at `address`.
std::optional<Instruction> decode(std::string_view code, ElfAddress address);

// Whether that instruction leaves alone memory, the integer arguments, the stack pointer and the
// callee-saved registers.
bool keeps_entry_state(std::string_view code);

// How many bytes that instruction pushes, or pops if negative. Nothing if it sets the stack pointer
// in another way.
std::optional<int64_t> stack_growth(std::string_view code);

// Whether that instruction, as a function's first, has the same effect when it is run a second time
// with the stack pointer put back.
bool is_repeatable(std::string_view code);

// What stands for that instruction elsewhere. It lies at `offset` in its prologue. A call still
// returns to its own place. Empty if it cannot be moved.
std::vector<MovedInstruction> move_instruction(std::string_view code, uint8_t offset);

// To that offset of the prologue.
MovedInstruction jump_to(uint8_t offset);

}  // namespace alloctrace::symbolizer

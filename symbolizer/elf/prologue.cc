#include "symbolizer/elf/prologue.h"

#include "symbolizer/elf/instruction.h"

namespace alloctrace::symbolizer {
namespace {

constexpr uint64_t kFunctionAlignment = 16;

bool is_filler(const Instruction& instruction) {
  return instruction.is_padding || instruction.flow == Flow::kTrap;
}

}  // namespace

// A short function lends the padding after it.
std::optional<Prologue> find_prologue(std::string_view code, ElfAddress start,
                                      const std::function<bool(ElfRange)>& is_entered) {
  const auto first = decode(code, start);
  if (!first || !is_repeatable(code)) return std::nullopt;
  Prologue prologue{.kept_bytes = first->bytes,
                    .kept_stack_growth = static_cast<int32_t>(stack_growth(code).value_or(0))};
  uint8_t offset = 0;
  bool goes_on = true;
  for (bool has_left = false; offset < prologue.kept_bytes + kJumpBytes;) {
    const std::string_view rest = code.substr(offset);
    const auto instruction = decode(rest, start + offset);
    if (!instruction) return std::nullopt;
    if (goes_on) {
      const std::vector<MovedInstruction> moved = move_instruction(rest, offset);
      if (moved.empty()) return std::nullopt;
      prologue.moved.insert(prologue.moved.end(), moved.begin(), moved.end());
      goes_on = instruction->flow == Flow::kNext || instruction->flow == Flow::kBranch;
      has_left = !goes_on && instruction->flow != Flow::kCall;
    } else if (!has_left || !is_filler(*instruction) ||
               (start.value + offset) % kFunctionAlignment == 0) {
      return std::nullopt;
    }
    offset += instruction->bytes;
  }
  if (goes_on) prologue.moved.push_back(jump_to(offset));
  if (is_entered({start + 1, start + prologue.kept_bytes + kJumpBytes})) return std::nullopt;
  prologue.code = code.substr(0, offset);
  return prologue;
}

}  // namespace alloctrace::symbolizer

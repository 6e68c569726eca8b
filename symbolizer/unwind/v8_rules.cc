#include "symbolizer/unwind/v8_rules.h"

#include <algorithm>

#include "abi/arch.h"
#include "symbolizer/elf/symbol_table.h"
#include "symbolizer/runtimes/runtime.h"

namespace alloctrace::symbolizer {

const UncoveredCode::Gap* find_v8_builtins(const ElfFile& file, const UncoveredCode& code) {
  constexpr size_t kFewestBytes = 512 << 10;
  const auto largest = std::ranges::max_element(
      code.gaps, {}, [](const UncoveredCode::Gap& gap) { return gap.code.size(); });
  if (largest == code.gaps.end() || largest->code.size() < kFewestBytes) return nullptr;
  const std::string_view marker = kV8Marker;
  const SymbolTable table = SymbolTable::all_in(file).front();
  for (size_t i = 0; i < table.size(); ++i) {
    const GElf_Sym symbol = table.at(i);
    if (symbol.st_shndx != SHN_UNDEF && table.name_of(symbol, marker.size() + 1) == marker)
      return &*largest;
  }
  return nullptr;
}

void mark_as_v8_builtins(std::span<unwind_row> rows) {
  constexpr unwind_rule kHasFrame{.kind = UNWIND_NONE};
  constexpr unwind_rule kHasFrameAtCalls{
      .kind = UNWIND_NONE, .fp_slot = FRAME_POINTER_SLOT, .inferred = 1};
  for (unwind_row& row : rows) {
    if (row.rule.inferred == 0 || row.rule.kind == UNWIND_SP) continue;
    row.rule = row.rule.kind == UNWIND_FP ? kHasFrame : kHasFrameAtCalls;
  }
}

}  // namespace alloctrace::symbolizer

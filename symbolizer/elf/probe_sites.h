#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "symbolizer/elf/elf_file.h"
#include "symbolizer/elf/frame_entries.h"
#include "symbolizer/elf/instruction.h"
#include "symbolizer/elf/symbol_table.h"

namespace alloctrace::symbolizer {

// Finds the instructions of a function on which a probe may be placed. A probe in the middle of
// an instruction corrupts the target, so it reports only what control flow is known to reach.
class ProbeSites {
 public:
  ProbeSites(const ElfFile& file, const std::vector<SymbolTable>& symbols)
      : file_(file), symbols_(symbols), frames_(file) {}

  // `entry` must be in an executable segment. `symbol_bytes` is 0 if unknown. Sets no name.
  Function analyse(ElfAddress entry, uint64_t symbol_bytes);

  // Adds what a jump at its entry needs. `listed` has the entries of all that may get one.
  void analyse_for_hook(ElfAddress entry, uint64_t symbol_bytes, const std::set<ElfAddress>& listed,
                        Function& function);
  std::optional<ElfAddress> follow_leading_jumps(ElfAddress entry);

  // Where the function at `entry` calls or jumps to.
  struct Transfers {
    std::vector<ElfAddress> calls;
    std::vector<ElfAddress> jumps;  // they have been followed, and may lie within it
    std::vector<std::string_view> imports;
  };
  Transfers transfers_of(ElfAddress entry);

 private:
  // Where a jump to an address, or through a slot of the GOT, leads.
  struct Callee {
    std::optional<ElfAddress> own_code;  // unless another file interposes it
    bool returns_first_argument = false;
    std::string_view import;
  };
  class Descent;

  std::optional<ElfRange> extent_around(ElfAddress address);
  ElfRange bounds_of(ElfAddress entry, uint64_t symbol_bytes);
  std::optional<Instruction> first_at(ElfAddress address) const;
  ElfAddress slot_of(const Instruction& transfer) const;
  std::optional<ElfAddress> destination_of(const Instruction& transfer);
  void find_callees();
  Callee callee_at(ElfAddress slot_or_entry);
  ElfAddress first_emulated(ElfRange function) const;
  bool sweep_finds_branch_into(ElfRange function, ElfRange prefix) const;

  const ElfFile& file_;
  const std::vector<SymbolTable>& symbols_;
  FrameEntries frames_;
  std::optional<std::vector<ElfRange>> symbol_extents_;  // sorted; read when an FDE is missing
  std::optional<std::map<uint64_t, Callee>> callees_;    // read when needed
  // Before 2.34, glibc's functions can leave through hooks. These are the hooks' first values; a
  // call that leaves through a program's own hook is counted as abandoned.
  std::vector<ElfAddress> initial_hooks_;
};

}  // namespace alloctrace::symbolizer

#pragma once

#include <map>
#include <optional>
#include <vector>

#include "symbolizer/elf/elf_file.h"
#include "symbolizer/elf/frame_entries.h"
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

 private:
  struct Extent {
    ElfAddress start;
    ElfAddress end;

    bool contains(ElfAddress address) const { return start <= address && address < end; }
  };
  class Descent;

  std::optional<Extent> extent_around(ElfAddress address);
  std::optional<ElfAddress> own_function_in(ElfAddress slot);
  ElfAddress first_emulated(Extent function) const;
  bool sweep_finds_branch_into(Extent function, Extent prefix) const;

  const ElfFile& file_;
  const std::vector<SymbolTable>& symbols_;
  FrameEntries frames_;
  std::optional<std::vector<Extent>> symbol_extents_;  // sorted; read when an FDE is missing
  std::optional<std::map<uint64_t, ElfAddress>> own_functions_;  // by slot; read when needed
};

}  // namespace alloctrace::symbolizer

#pragma once

#include <elfutils/libdw.h>

#include <memory>
#include <optional>
#include <vector>

#include "symbolizer/names/debug_files.h"
#include "symbolizer/names/line_table.h"
#include "symbolizer/names/range_index.h"
#include "symbolizer/names/source_location.h"

namespace alloctrace::symbolizer::names {

// Lines and inlined calls from one file's DWARF. Units are found by their own ranges, since clang
// writes no .debug_aranges, and each is read once, when an address first falls in it.
class DwarfIndex {
 public:
  // `dwarf` is that of `elf`. Both must outlive the index.
  DwarfIndex(const ElfFile& elf, Dwarf* dwarf);
  ~DwarfIndex();

  bool empty() const { return unit_ranges_.empty(); }

  // Call before each request's lookups: looks for the files that have not been found so far.
  void prepare(DebugFiles& files);

  // Empty when no unit holds `address`. The last function's name is empty when DWARF has only
  // a line there.
  CallChain find(uint64_t address, DebugFiles& files);

 private:
  class Unit;

  const ElfFile& elf_;
  Dwarf* dwarf_;
  std::optional<ElfFile> shared_;  // what dwz moved out of this file
  DebugFiles::Packages packages_;
  LineSections line_sections_;
  RangeIndex code_;
  std::vector<Dwarf_Die> roots_;
  std::vector<std::unique_ptr<Unit>> units_;  // for each root; null until it is needed
  RangeIndex unit_ranges_;
};

}  // namespace alloctrace::symbolizer::names

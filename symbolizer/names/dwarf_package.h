#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "base/result.h"
#include "symbolizer/elf/elf_file.h"

namespace alloctrace::symbolizer::names {

// What names need of one split unit. In a package, each is the unit's own part of the section,
// except `strings`, which all units share.
struct SplitSections {
  std::string_view info;
  std::string_view abbreviations;
  std::string_view strings;
  std::string_view string_offsets;
  std::string_view range_lists;

  // Of a .dwo file or a whole package. An error's message completes "the file ...".
  static Result<SplitSections> of(const ElfFile& file);
};

// A .dwp file: the .dwo files of one program, joined, with a hash table in .debug_cu_index that
// says where each unit's parts lie. Version 2 is GNU's form for DWARF 4, and version 5 is DWARF
// 5's.
class DwarfPackage {
 public:
  // An error's message completes "the file ...".
  static Result<std::shared_ptr<const DwarfPackage>> open(int fd);

  explicit DwarfPackage(ElfFile elf) : elf_(std::move(elf)) {}

  // They last as long as the package. An error's message completes "the file ...".
  Result<SplitSections> find(uint64_t unit_id) const;

 private:
  Status read_index();
  std::optional<uint64_t> find_row(uint64_t unit_id) const;
  std::string_view part_of(std::string_view section, uint32_t kind, uint64_t row) const;

  ElfFile elf_;
  uint16_t version_ = 0;
  uint64_t columns_ = 0;
  uint64_t slots_ = 0;
  std::string_view ids_, rows_;       // for each slot
  std::string_view kinds_;            // of section, for each column
  std::string_view offsets_, sizes_;  // for each row and column
};

}  // namespace alloctrace::symbolizer::names

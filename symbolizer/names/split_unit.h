#pragma once

#include <elfutils/libdw.h>

#include <memory>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "symbolizer/elf/elf_file.h"
#include "symbolizer/names/dwarf_package.h"
#include "symbolizer/names/range_index.h"

namespace alloctrace::symbolizer::names {

// The part of a unit that -gsplit-dwarf left in a .dwo file, which may since have been packed into
// a .dwp file.
//
// Its addresses are indexes into the linked file. libdw joins the two only when it has opened
// the .dwo by its path, which the worker cannot do, so they are resolved here.
class SplitUnit {
 public:
  // The name of the .dwo file of `unit`, or "" when it is not split.
  static std::string_view file_name(Dwarf_Die unit);

  // An error's message completes "the file ...".
  static Result<SplitUnit> open(int fd, const ElfFile& linked, Dwarf_Die skeleton);
  static Result<SplitUnit> open(const std::shared_ptr<const DwarfPackage>& package,
                                const ElfFile& linked, Dwarf_Die skeleton);

  Dwarf_Die root() const { return root_; }
  std::vector<PcRange> ranges(Dwarf_Die& die) const;

 private:
  SplitUnit(std::shared_ptr<const void> file, DwarfReader dwarf)
      : file_(std::move(file)), dwarf_(std::move(dwarf)) {}

  static Result<SplitUnit> read(std::shared_ptr<const void> file, const SplitSections& sections,
                                const ElfFile& linked, Dwarf_Die skeleton);

  uint64_t number(const Dwarf_Attribute& attribute) const;
  uint64_t address_at(uint64_t index) const;
  uint64_t address(const Dwarf_Attribute& attribute) const;
  std::vector<PcRange> read_range_list(const Dwarf_Attribute& attribute) const;
  std::vector<PcRange> read_old_range_list(const Dwarf_Attribute& attribute) const;

  std::shared_ptr<const void> file_;  // holds the sections
  DwarfReader dwarf_;
  Dwarf_Die root_{};
  Dwarf_Half version_ = 0;
  uint8_t address_bytes_ = 0;
  uint8_t offset_bytes_ = 0;
  Dwarf_Addr base_address_ = 0;
  std::string_view info_;
  std::string_view addresses_;    // this unit's part of the linked file's .debug_addr
  std::string_view range_lists_;  // in the .dwo file for DWARF 5, in the linked file before
};

}  // namespace alloctrace::symbolizer::names

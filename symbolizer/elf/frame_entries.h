#pragma once

#include <deque>
#include <string_view>
#include <vector>

#include "symbolizer/elf/elf_file.h"

namespace alloctrace::symbolizer {

// A CIE: what the FDEs of one kind share.
struct CommonEntry {
  std::string_view instructions;
  uint64_t code_factor = 1;
  int64_t data_factor = 0;
  uint64_t return_register = 0;
  bool is_signal_frame = false;
  bool has_augmentation_data = false;
  uint8_t address_encoding = 0;  // DW_EH_PE_*
  uint8_t lsda_encoding = 0xff;
};

// An FDE: one function, or one part of a function that the compiler split.
struct FrameEntry {
  ElfAddress start;
  ElfAddress end;
  ElfAddress lsda;  // its exception table; 0 without one
  std::string_view instructions;
  const CommonEntry* common = nullptr;
};

// The FDEs of .eh_frame, and those of .debug_frame for code that .eh_frame leaves out. Entries
// that cannot be read or that lie outside executable segments are dropped. It refers to `file`.
class FrameEntries {
 public:
  explicit FrameEntries(const ElfFile& file);
  FrameEntries(const FrameEntries&) = delete;
  FrameEntries& operator=(const FrameEntries&) = delete;

  const std::vector<FrameEntry>& all() const { return entries_; }  // sorted and disjoint
  const FrameEntry* find(ElfAddress address) const;

  // Where an exception can resume the function: code that no branch leads to.
  std::vector<ElfAddress> landing_pads(const FrameEntry& entry) const;

 private:
  struct Table;

  void read(const Table& table);
  void sort_and_drop_overlaps();

  const ElfFile& file_;
  std::deque<CommonEntry> common_;
  std::vector<FrameEntry> entries_;
};

}  // namespace alloctrace::symbolizer

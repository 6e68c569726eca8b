#pragma once

#include <string>
#include <vector>

#include "symbolizer/elf_summary.h"

namespace alloctrace::symbolizer {

// A section that takes up memory at run time.
struct LoadedSection {
  std::string name;
  ElfAddress address;
  uint64_t bytes = 0;
  bool is_in_file = true;  // false for .bss
  FileOffset offset;
};

// Where a file asks to be loaded, and where libdwfl takes it to be at bias 0.
struct ElfLayout {
  std::string build_id;
  bool is_fixed = false;  // ET_EXEC: the bias is always 0
  std::vector<Segment> segments;
  std::vector<LoadedSection> sections;
  ElfAddress dwfl_start;
  ElfAddress dwfl_end;
};

}  // namespace alloctrace::symbolizer

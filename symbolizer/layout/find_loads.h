#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "symbolizer/layout/elf_layout.h"

namespace alloctrace::symbolizer {

inline constexpr std::string_view kVdsoName = "[vdso]";

// A line of /proc/PID/maps.
struct Mapping {
  AddressRange range;
  std::string permissions;  // as "r-xp"
  FileOffset offset;
  size_t file = 0;  // the same number for the same file; 0 for anonymous memory
  std::string name;

  FileOffset offset_at(RuntimeAddress address) const { return offset + (address - range.start); }
};

// A segment at run time.
struct PlacedSegment {
  PlacedSegment(const Segment& segment, uint64_t bias);

  // Whether `mapping` has at `address` the byte of the file that loading the segment puts there.
  bool is_shown_by(const Mapping& mapping, RuntimeAddress address) const {
    return mapping.offset_at(address) == offset + (address - memory.start);
  }

  FileOffset offset;
  AddressRange memory;      // exact, with bss
  RuntimeAddress file_end;  // where bss starts
  AddressRange pages;       // `memory`, rounded outwards
  AddressRange file_pages;  // those of them that come from the file
};

// One time that a file was loaded as a program or library.
struct Load {
  uint64_t bias = 0;                     // run-time address minus ELF address
  std::vector<const Mapping*> mappings;  // of the file, in address order
};

// Sorts `mappings`, all of one file and in address order, into loads. Those that belong to none,
// as when a program reads a library as data, are left out.
std::vector<Load> find_loads(const ElfLayout& layout, std::span<const Mapping* const> mappings);

}  // namespace alloctrace::symbolizer

#pragma once

#include <span>
#include <string>
#include <vector>

#include "symbolizer/layout/find_loads.h"

namespace alloctrace::symbolizer {

enum class Cause {
  kPageRounding,  // mapped only because mmap deals in whole pages
  kSharedPage,    // the same, and what lies there is a second copy of another segment's bytes
  kGap,           // between the pages of two segments
  kBss,           // zero-filled memory that the file does not hold
  kUnmapped,      // a part of a segment that has been unmapped
  kReplaced,      // a part of a segment over which something else has been mapped
  kAlignment,     // libdwfl rounds the start down to the first segment's p_align
  kWholeImage,    // the kernel maps all of the vDSO, with what follows its segment
  kUnknown,
};

// Bytes of either extent that are not simply a segment's contents, mapped from the file.
struct Difference {
  AddressRange range;
  Cause cause = Cause::kUnknown;
  bool in_mmap = false;  // one of the module's mappings covers them
  bool in_dwfl = false;
  std::vector<std::string> sections;  // for kSharedPage, those of which they are a copy
  std::string follows;                // if no section lies there, the one before
  std::string occupant;               // the other mapping that covers them, if any
};

struct ModuleMapping {
  Mapping mapping;               // anonymous memory is cut to the part that is bss
  std::vector<size_t> segments;  // those that it maps; none for a gap
};

struct LoadExplanation {
  uint64_t bias = 0;
  AddressRange mmap;
  AddressRange dwfl;
  std::vector<ModuleMapping> mappings;
  std::vector<Difference> differences;  // in address order
};

// `address_space` is all of the process's mappings in address order; `load` points into it.
LoadExplanation explain_load(const ElfLayout& layout, const Load& load,
                             std::span<const Mapping> address_space);

}  // namespace alloctrace::symbolizer

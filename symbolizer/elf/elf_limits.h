// A sparse or compressed file can state more headers, symbols or inflated bytes than any real one
// at no cost to its owner, and libelf would believe it. An error's message completes "the file
// has".
#pragma once

#include <libelf.h>

#include <string_view>

#include "base/result.h"

namespace alloctrace::symbolizer {

inline constexpr size_t kMaxProgramHeaders = 4096;
inline constexpr size_t kMaxSections = 100'000;
inline constexpr size_t kMaxSymbols = 20'000'000;
inline constexpr size_t kMaxBuildIdBytes = 256;

// Call before elf_begin(), which allocates for every section.
Status check_section_count(int fd);

// Call before any table is read. `image` is the whole file.
Status check_table_sizes(Elf* elf, std::string_view image);

}  // namespace alloctrace::symbolizer

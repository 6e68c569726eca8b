#pragma once

#include <libelf.h>

#include <cstdlib>
#include <string_view>

#include "base/c_handle.h"
#include "base/result.h"

namespace alloctrace::symbolizer {

struct InflatedSection {
  std::string_view bytes;
  CHandle<void, free> memory;  // null where libelf owns the bytes
};

// Each takes the section's bytes as they are stored, and may be called once for a section.
// check_table_sizes() must have passed. An error's message completes "the section ...".

// For SHF_COMPRESSED: zlib or zstd.
Result<InflatedSection> inflate_section(Elf_Scn* section, std::string_view stored,
                                        unsigned word_bytes);

// For the older form, .zdebug_*.
Result<InflatedSection> inflate_gnu_section(Elf_Scn* section, std::string_view stored);

}  // namespace alloctrace::symbolizer

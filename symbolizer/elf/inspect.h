#pragma once

#include "symbolizer/elf/elf_file.h"

namespace alloctrace::symbolizer {

// Functions and markers come in the order of the request, each name once.
ElfSummary inspect_file(const ElfFile& file, const InspectRequest& request);

}  // namespace alloctrace::symbolizer

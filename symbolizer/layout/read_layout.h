#pragma once

#include "symbolizer/elf/elf_file.h"
#include "symbolizer/layout/elf_layout.h"

namespace alloctrace::symbolizer {

// `fd` is the descriptor that `file` was opened from.
Result<ElfLayout> read_layout(const ElfFile& file, int fd);

}  // namespace alloctrace::symbolizer

#pragma once

#include <vector>

#include "abi/unwind_rule.h"
#include "symbolizer/elf/elf_file.h"

namespace alloctrace::symbolizer {

inline constexpr size_t kMaxUnwindRows = 16'000'000;

Result<std::vector<unwind_row>> compile_unwind_table(const ElfFile& file);

}  // namespace alloctrace::symbolizer

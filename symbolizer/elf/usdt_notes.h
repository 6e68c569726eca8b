#pragma once

#include <string>
#include <vector>

#include "symbolizer/elf/elf_file.h"
#include "symbolizer/elf/symbol_table.h"

namespace alloctrace::symbolizer {

// The probes of those providers in .note.stapsdt.
std::vector<UsdtProbe> read_usdt_probes(const ElfFile& file,
                                        const std::vector<SymbolTable>& symbols,
                                        const std::vector<std::string>& providers);

}  // namespace alloctrace::symbolizer

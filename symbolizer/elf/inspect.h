#pragma once

#include "symbolizer/elf/elf_file.h"
#include "symbolizer/elf/symbol_table.h"

namespace alloctrace::symbolizer {

// Functions and markers come in the order of the request, each name once. `more_symbols` are
// those that were stripped from the file.
ElfSummary inspect_file(const ElfFile& file, const InspectRequest& request,
                        const std::vector<SymbolTable>& more_symbols = {});

}  // namespace alloctrace::symbolizer

// The symbols that were stripped from a file, for finding an allocator in it.
#pragma once

#include <memory>
#include <vector>

#include "symbolizer/elf/symbol_table.h"
#include "symbolizer/worker.h"

namespace alloctrace::symbolizer::names {

class ParsedFile;

// The tables of MiniDebugInfo and of separate debug files of the same build.
class StrippedSymbols {
 public:
  StrippedSymbols(const ElfFile& module, int fd, const FileProvider& parent);
  ~StrippedSymbols();

  const std::vector<SymbolTable>& tables() const { return tables_; }

 private:
  std::vector<std::shared_ptr<ParsedFile>> files_;
  std::vector<SymbolTable> tables_;
};

}  // namespace alloctrace::symbolizer::names

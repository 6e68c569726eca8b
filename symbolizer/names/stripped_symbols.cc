#include "symbolizer/names/stripped_symbols.h"

#include "proto/naming.pb.h"
#include "symbolizer/names/debug_files.h"
#include "symbolizer/names/parsed_file.h"

namespace alloctrace::symbolizer::names {

StrippedSymbols::StrippedSymbols(const ElfFile& module, int fd, const FileProvider& parent) {
  if (module.find_section(SHT_SYMTAB) != nullptr) return;
  const auto parsed = ParsedFile::open(fd);
  if (!parsed) return;
  files_.push_back(*parsed);
  const std::vector<SymbolTable> own = (*parsed)->symbol_tables();
  tables_.assign(own.begin() + 1, own.end());
  proto::NamingReply unused;
  for (const auto& [file, number] :
       DebugFiles(parent, unused).find_debug_files(parsed->get(), module.build_id(), false)) {
    files_.push_back(file);
    tables_.push_back(file->symbol_tables().front());
  }
}

// A worker that inspects lives on, and must not keep deleted files on the disk.
StrippedSymbols::~StrippedSymbols() {
  if (!files_.empty()) ParsedFile::clear_cache();
}

}  // namespace alloctrace::symbolizer::names

#pragma once

#include <elfutils/libdwfl.h>

#include <memory>
#include <optional>
#include <string>

#include "base/c_handle.h"
#include "base/result.h"
#include "symbolizer/elf/elf_file.h"
#include "symbolizer/names/dwarf_index.h"
#include "symbolizer/names/function_index.h"
#include "symbolizer/names/go_table.h"

namespace alloctrace::symbolizer::names {

// One program, library or debug file in a Dwfl of its own, at bias 0, so that it serves every
// process. Each table is built when it is first asked for.
class ParsedFile {
 public:
  struct DebugLink {
    std::string name;  // empty when there is none
    uint32_t crc = 0;
  };

  // From the worker's cache, if this same file is there and has not changed since. An error's
  // message completes "the file ...".
  static Result<std::shared_ptr<ParsedFile>> open(int fd);

  // Lets go of the cached files, which stay mapped until then.
  static void clear_cache();

  explicit ParsedFile(ElfFile elf) : elf_(std::move(elf)) {}

  std::string build_id() const { return elf_.build_id(); }
  DebugLink debug_link() const;
  uint32_t crc();

  bool has_dwarf() const;
  bool has_symbol_table();            // more than exported symbols
  Status check_symbol_table() const;  // that it inflates; the message completes "the file ..."

  // .symtab, or else .dynsym and then MiniDebugInfo's.
  std::vector<SymbolTable> symbol_tables();
  const FunctionIndex& symbols();  // from those
  Result<DwarfIndex*> dwarf();
  const GoTable* go_table();  // null when it has none

 private:
  Status report_to_dwfl();
  Elf* unpack_mini_debug_info();

  ElfFile elf_;
  CHandle<Dwfl, dwfl_end> dwfl_;
  Dwfl_Module* module_ = nullptr;
  std::optional<ElfFile> mini_debug_info_;
  std::optional<uint32_t> crc_;
  std::optional<FunctionIndex> symbols_;
  std::optional<DwarfIndex> dwarf_;
  bool has_sought_go_table_ = false;
  std::optional<GoTable> go_table_;
};

}  // namespace alloctrace::symbolizer::names

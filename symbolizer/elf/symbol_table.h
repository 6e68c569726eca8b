#pragma once

#include <string_view>
#include <vector>

#include "symbolizer/elf/elf_file.h"

namespace alloctrace::symbolizer {

// A view of .symtab or .dynsym in a mapped file, for finding probes and for naming addresses alike.
class SymbolTable {
 public:
  // The dynamic table, found as the loader finds it if no section names it, then the full one.
  static std::vector<SymbolTable> all_in(const ElfFile& file);

  size_t size() const { return entries_.size() / entry_bytes(); }
  GElf_Sym at(size_t index) const;

  // Cut to `max_bytes`. In .symtab it may end in "@VERSION" or "@@VERSION".
  std::string_view name_of(const GElf_Sym& symbol, size_t max_bytes) const {
    return string_at(strings_, symbol.st_name, max_bytes);
  }

  // True for a version that is kept only for programs that were linked long ago.
  bool has_hidden_version(size_t index) const;

 private:
  SymbolTable(const ElfFile& file, std::string_view entries, std::string_view strings,
              std::string_view versions)
      : is_64_bit_(file.word_bytes() == 8),
        entries_(entries),
        strings_(strings),
        versions_(versions) {}

  size_t entry_bytes() const { return is_64_bit_ ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym); }

  bool is_64_bit_;
  std::string_view entries_;
  std::string_view strings_;
  std::string_view versions_;
};

}  // namespace alloctrace::symbolizer

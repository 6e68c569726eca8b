#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "symbolizer/elf/symbol_table.h"
#include "symbolizer/names/range_index.h"

namespace alloctrace::symbolizer::names {

// The functions of symbol tables, sorted by address once: dwfl_module_addrsym() would scan them all
// for each address.
class FunctionIndex {
 public:
  explicit FunctionIndex(std::span<const SymbolTable> tables);

  // The name of the smallest function that holds `address`, or "". Of several names for it, this
  // is the most public, and among equals that are private to the file, `hint`.
  std::string_view find(uint64_t address, std::string_view hint) const;

  bool empty() const { return symbols_.empty(); }

  // False for a stripped file, which has only what it exports.
  bool has_private_functions() const { return has_private_functions_; }

 private:
  struct Symbol {
    std::string_view name;  // without its version
    uint64_t bytes;         // the largest value when it is not known
    bool is_private;
  };

  void add(const SymbolTable& table, const GElf_Sym& symbol);

  std::vector<Symbol> symbols_;
  RangeIndex index_;
  bool has_private_functions_ = false;
};

}  // namespace alloctrace::symbolizer::names

#include "symbolizer/names/function_index.h"

#include <optional>
#include <tuple>

namespace alloctrace::symbolizer::names {

FunctionIndex::FunctionIndex(std::span<const SymbolTable> tables) {
  for (const SymbolTable& table : tables) {
    for (size_t i = 1; i < table.size(); ++i) add(table, table.at(i));
  }
  index_.seal();
}

void FunctionIndex::add(const SymbolTable& table, const GElf_Sym& symbol) {
  if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx == SHN_ABS) return;
  const int type = GELF_ST_TYPE(symbol.st_info);
  const bool is_sized_label = type == STT_NOTYPE && symbol.st_size > 0;
  if (type != STT_FUNC && type != STT_GNU_IFUNC && !is_sized_label) return;
  std::string_view name = table.name_of(symbol, SIZE_MAX);
  name = name.substr(0, name.find('@'));
  if (name.empty()) return;

  const bool is_private = GELF_ST_BIND(symbol.st_info) == STB_LOCAL;
  has_private_functions_ |= is_private;
  // Of a function without a size, only the first byte is certain.
  index_.add({symbol.st_value, symbol.st_value + std::max<uint64_t>(symbol.st_size, 1)},
             symbols_.size());
  symbols_.push_back({name, symbol.st_size == 0 ? UINT64_MAX : symbol.st_size, is_private});
}

std::string_view FunctionIndex::find(uint64_t address, std::string_view hint) const {
  // Less is better. Length puts free before cfree and mmap before mmap64.
  using Rank = std::tuple<uint64_t, bool, size_t, bool, size_t, std::string_view>;
  std::optional<Rank> best;
  index_.visit(address, [&](uint32_t index) {
    const auto& [name, bytes, is_private] = symbols_[index];
    const Rank rank{
        bytes,       is_private, name.find_first_not_of('_'), !(is_private && name == hint),
        name.size(), name};
    if (!best || rank < *best) best = rank;
  });
  return best ? std::get<std::string_view>(*best) : std::string_view();
}

}  // namespace alloctrace::symbolizer::names

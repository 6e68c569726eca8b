#include "symbolizer/elf/symbol_table.h"

#include <algorithm>

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

std::string_view dynamic_table(const ElfFile& file, int64_t tag) {
  const auto address = file.dynamic_value(tag);
  return address ? file.bytes_at({*address}) : std::string_view();
}

// DT_GNU_HASH does not state the count: the last symbol ends the chain that starts last.
uint64_t count_from_gnu_hash(std::string_view table, unsigned word_bytes) {
  ByteReader reader(table);
  const uint64_t buckets = reader.read<uint32_t>();
  const uint64_t first_hashed = reader.read<uint32_t>();
  const uint64_t bloom_words = reader.read<uint32_t>();
  if (buckets > kMaxSymbols) return 0;
  reader.take(sizeof(uint32_t) + bloom_words * word_bytes);
  uint64_t last = 0;
  for (ByteReader starts(reader.take(buckets * sizeof(uint32_t))); !starts.at_end();) {
    last = std::max<uint64_t>(last, starts.read<uint32_t>());
  }
  if (last < first_hashed) return first_hashed;
  reader.take((last - first_hashed) * sizeof(uint32_t));
  while (last < kMaxSymbols && !reader.at_end() && (reader.read<uint32_t>() & 1) == 0) ++last;
  return reader.failed() ? 0 : last + 1;
}

uint64_t count_dynamic_symbols(const ElfFile& file) {
  if (const std::string_view table = dynamic_table(file, DT_HASH); !table.empty()) {
    return ByteReader(clamped(table, sizeof(uint32_t))).read<uint32_t>();
  }
  return count_from_gnu_hash(dynamic_table(file, DT_GNU_HASH), file.word_bytes());
}

std::string_view linked_strings(const ElfFile& file, const Section& symbols) {
  const size_t index = size_t{symbols.header.sh_link} - 1;  // sections() omits the null section
  return index < file.sections().size() ? file.bytes_of(file.sections()[index])
                                        : std::string_view();
}

}  // namespace

std::vector<SymbolTable> SymbolTable::all_in(const ElfFile& file) {
  std::vector<SymbolTable> tables;
  const std::string_view versions = dynamic_table(file, DT_VERSYM);
  if (const auto* section = file.find_section(SHT_DYNSYM)) {
    tables.push_back({file, file.bytes_of(*section), linked_strings(file, *section), versions});
  } else {
    SymbolTable table(file, dynamic_table(file, DT_SYMTAB), file.dynamic_strings(), versions);
    // The loader has no use for the count, so an absurd one need not keep a file from running.
    const uint64_t count = std::min<uint64_t>(count_dynamic_symbols(file), kMaxSymbols);
    table.entries_ = clamped(table.entries_, 0, count * table.entry_bytes());
    tables.push_back(table);
  }
  if (const auto* section = file.find_section(SHT_SYMTAB)) {
    tables.push_back({file, file.bytes_of(*section), linked_strings(file, *section), {}});
  }
  return tables;
}

GElf_Sym SymbolTable::at(size_t index) const {
  ByteReader reader(clamped(entries_, index * entry_bytes()));
  if (is_64_bit_) return reader.read<Elf64_Sym>();
  const auto symbol = reader.read<Elf32_Sym>();
  return {symbol.st_name,  symbol.st_info,  symbol.st_other,
          symbol.st_shndx, symbol.st_value, symbol.st_size};
}

bool SymbolTable::has_hidden_version(size_t index) const {
  constexpr uint16_t kHidden = 0x8000;
  return (ByteReader(clamped(versions_, index * sizeof(uint16_t))).read<uint16_t>() & kHidden) != 0;
}

}  // namespace alloctrace::symbolizer

#include "symbolizer/runtimes/runtime.h"

#include <algorithm>
#include <array>
#include <codecvt>
#include <locale>

#include "base/text.h"
#include "symbolizer/elf/instruction.h"
#include "symbolizer/elf/symbol_table.h"

namespace alloctrace::symbolizer {
namespace {

constexpr std::array kRuntimeModules{&kCPython, &kHotSpot, &kV8};
constexpr size_t kLongestRuntimeSymbol = 128;
constexpr size_t kMaxRuntimeSymbols = 4096;
constexpr size_t kMaxVariableBytes = 1024;

// Protobuf refuses a key that is not UTF-8.
bool is_identifier(std::string_view name) {
  return std::ranges::all_of(name, [](char each) { return each > ' ' && each <= '~'; });
}

const RuntimeModule* module_exported_by(const SymbolTable& table) {
  for (size_t i = 0; i < table.size(); ++i) {
    const GElf_Sym symbol = table.at(i);
    if (symbol.st_shndx == SHN_UNDEF) continue;
    const std::string_view name = table.name_of(symbol, kLongestRuntimeSymbol);
    for (const RuntimeModule* module : kRuntimeModules) {
      if (name == module->marker) return module;
    }
  }
  return nullptr;
}

}  // namespace

const RuntimeModule* runtime_module_of(const proto::RuntimeFile& file) {
  const auto* found = std::ranges::find(kRuntimeModules, file.kind(), &RuntimeModule::kind);
  return found != kRuntimeModules.end() ? *found : nullptr;
}

proto::RuntimeFile inspect_runtime(const ElfFile& elf) {
  proto::RuntimeFile file;
  const SymbolTable table = SymbolTable::all_in(elf).front();
  const RuntimeModule* module = module_exported_by(table);
  if (module == nullptr || !can_decode(elf.header().e_machine, elf.word_bytes())) return file;
  file.set_kind(module->kind);
  for (const Segment& segment : elf.segments()) {
    if (!segment.is_executable() || segment.file_bytes <= file.code().bytes()) continue;
    file.mutable_code()->set_address(segment.address.value);
    file.mutable_code()->set_bytes(segment.file_bytes);
    file.set_code_offset(segment.offset.value);
  }
  for (size_t i = 0; i < table.size() && file.symbols().size() < kMaxRuntimeSymbols; ++i) {
    const GElf_Sym symbol = table.at(i);
    const std::string_view name = table.name_of(symbol, kLongestRuntimeSymbol);
    if (symbol.st_shndx == SHN_UNDEF || !module->wants_symbol(name) || !is_identifier(name))
      continue;
    proto::RuntimeFile::Symbol& found = (*file.mutable_symbols())[std::string(name)];
    found.set_address(symbol.st_value);
    if (GELF_ST_TYPE(symbol.st_info) != STT_OBJECT) continue;
    found.set_data(std::string(
        elf.bytes_at({symbol.st_value}).substr(0, std::min(symbol.st_size, kMaxVariableBytes))));
  }
  module->inspect(elf, file);
  return file;
}

bool may_call_from_generated_code(std::string_view path) { return base_name(path) == "libjvm.so"; }

uint64_t symbol_address(const proto::RuntimeFile& file, const std::string& name, uint64_t bias) {
  const auto found = file.symbols().find(name);
  return found != file.symbols().end() ? found->second.address() + bias : 0;
}

std::string to_utf8(std::string_view text, size_t character_bytes) {
  const auto convert = [&]<class Facet, class Unit>() {
    std::basic_string<Unit> units(text.size() / character_bytes, 0);
    for (size_t i = 0; i < units.size(); ++i)
      text.copy(reinterpret_cast<char*>(&units[i]), character_bytes, i * character_bytes);
    return std::wstring_convert<Facet, Unit>("[invalid text]").to_bytes(units);
  };
  return character_bytes == 2 ? convert.operator()<std::codecvt_utf8_utf16<char16_t>, char16_t>()
                              : convert.operator()<std::codecvt_utf8<char32_t>, char32_t>();
}

}  // namespace alloctrace::symbolizer

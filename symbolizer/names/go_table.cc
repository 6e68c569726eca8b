#include "symbolizer/names/go_table.h"

#include <algorithm>

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer::names {
namespace {

constexpr uint32_t kMagicOf118 = 0xfffffff0;
constexpr uint32_t kMagicOf120 = 0xfffffff1;

// Positions, in pointers, in the runtime's `moduledata`. Releases add fields before `gofunc`
// without changing the table's magic number.
constexpr uint64_t kTextField = 22;
constexpr uint64_t kFirstGofuncField = 38;
constexpr uint64_t kLastGofuncField = 48;

constexpr uint32_t kInlineIndexTable = 2;  // PCDATA_InlTreeIndex
constexpr uint32_t kInlineTreeData = 3;    // FUNCDATA_InlTree
constexpr uint32_t kAbsent = UINT32_MAX;

bool is_go_section(const Section& section) {
  return section.name.ends_with(".gopclntab") || section.name == ".go.buildinfo";
}

// A position-independent file need not hold a pointer's value anywhere else.
void add_relocations(std::string_view section,
                     std::vector<std::pair<uint64_t, uint64_t>>& pointers) {
  for (ByteReader in(section); !in.at_end();) {
    const uint64_t address = in.read<uint64_t>(), info = in.read<uint64_t>(),
                   addend = in.read<uint64_t>();
    if (ELF64_R_SYM(info) == 0) pointers.emplace_back(address, addend);
  }
}

}  // namespace

// The runtime's `_func`. Tables are offsets into value_tables_.
struct GoTable::Function {
  uint32_t entry = 0;
  uint32_t bytes = 0;
  uint32_t name = 0;
  uint32_t file_table = 0;
  uint32_t line_table = 0;
  uint32_t first_unit_file = 0;
  uint32_t inline_table = 0;
  uint32_t inline_tree = kAbsent;
};

std::optional<GoTable> GoTable::read(const ElfFile& elf) {
  const std::vector<Section>& sections = elf.sections();
  if (std::ranges::none_of(sections, is_go_section)) return std::nullopt;

  GoTable table;
  table.pointer_bytes_ = elf.word_bytes();
  for (const Section& section : sections) {
    if ((section.header.sh_flags & SHF_ALLOC) == 0) continue;
    table.loaded_.emplace_back(section.header.sh_addr, elf.bytes_of(section));
    if (section.header.sh_type == SHT_RELA && table.pointer_bytes_ == 8) {
      add_relocations(elf.bytes_of(section), table.relocated_);
    }
  }
  std::ranges::sort(table.relocated_);

  // An external linker merges the table into another section, and stripping removes the symbol
  // of `moduledata`, so search for that: it begins with a pointer to the table.
  for (const Section& section : sections) {
    if (section.name != ".go.module" && section.name != ".noptrdata") continue;
    const uint64_t size = elf.bytes_of(section).size();
    for (uint64_t offset = 0; offset < size; offset += table.pointer_bytes_) {
      if (!table.read_moduledata(section.header.sh_addr + offset)) continue;
      table.find_inline_trees(section.header.sh_addr + offset);
      table.relocated_ = {};
      return table;
    }
  }
  return std::nullopt;
}

std::string_view GoTable::bytes_at(uint64_t address) const {
  for (const auto& [start, bytes] : loaded_) {
    if (address >= start && address - start < bytes.size()) return bytes.substr(address - start);
  }
  return {};
}

uint64_t GoTable::pointer_at(uint64_t address) const {
  const auto found = std::ranges::lower_bound(relocated_, std::pair{address, uint64_t{0}});
  if (found != relocated_.end() && found->first == address) return found->second;
  return ByteReader(bytes_at(address)).word(pointer_bytes_);
}

bool GoTable::read_moduledata(uint64_t module) {
  const uint64_t table = pointer_at(module);
  ByteReader header(bytes_at(table));
  const uint32_t magic = header.read<uint32_t>();
  if ((magic != kMagicOf118 && magic != kMagicOf120) || header.read<uint16_t>() != 0) return false;
  since_1_20_ = magic == kMagicOf120;
  instruction_bytes_ = header.read<uint8_t>();
  if (header.read<uint8_t>() != pointer_bytes_) return false;
  function_count_ = header.word(pointer_bytes_);
  header.take(2 * pointer_bytes_);  // the number of files, and a field that Go 1.26 left empty

  // The header has each part's offset, and the module has each part as a slice of three words.
  uint64_t field = module + pointer_bytes_;
  for (auto* part : {&names_, &unit_files_, &file_names_, &value_tables_, &functions_}) {
    const uint64_t address = table + header.word(pointer_bytes_);
    if (pointer_at(field) != address) return false;
    *part = bytes_at(address);
    field += 3 * pointer_bytes_;
  }
  names_ = names_.substr(0, pointer_at(module + 2 * pointer_bytes_));
  text_ = pointer_at(module + kTextField * pointer_bytes_);
  return function_count_ > 0 && function_count_ < functions_.size() / 8;
}

// `gofunc` is the field through which the inline trees of a sample of functions make sense.
void GoTable::find_inline_trees(uint64_t module) {
  std::vector<Function> sample;
  for (uint64_t i = 0; i < function_count_ && sample.size() < 64; ++i) {
    if (const Function f = function(i); f.inline_tree != kAbsent) sample.push_back(f);
  }
  for (uint64_t field = kFirstGofuncField; field <= kLastGofuncField; ++field) {
    function_data_ = bytes_at(pointer_at(module + field * pointer_bytes_));
    if (std::ranges::all_of(sample, [&](auto& f) { return inlined_call(f, 0).has_value(); })) {
      return;
    }
  }
  function_data_ = {};
}

// There is one entry more than there are functions: the end of the last.
uint32_t GoTable::entry_of(uint64_t index) const {
  return ByteReader(clamped(functions_, index * 8)).read<uint32_t>();
}

GoTable::Function GoTable::function(uint64_t index) const {
  Function function{.entry = entry_of(index), .bytes = entry_of(index + 1) - entry_of(index)};
  ByteReader in(
      clamped(functions_, ByteReader(clamped(functions_, index * 8 + 4)).read<uint32_t>()));
  in.take(4);  // entryOff
  function.name = in.read<uint32_t>();
  in.take(12);  // args, deferreturn, pcsp
  function.file_table = in.read<uint32_t>();
  function.line_table = in.read<uint32_t>();
  const uint64_t table_count = in.read<uint32_t>();
  function.first_unit_file = in.read<uint32_t>();
  in.take(since_1_20_ ? 7 : 3);  // startLine, then funcID, flag and padding
  const uint8_t data_count = in.read<uint8_t>();
  const std::string_view tables = in.take(table_count * 4);
  if (table_count > kInlineIndexTable && data_count > kInlineTreeData) {
    function.inline_table = ByteReader(clamped(tables, kInlineIndexTable * 4)).read<uint32_t>();
    function.inline_tree = ByteReader(clamped(in.rest(), kInlineTreeData * 4)).read<uint32_t>();
  }
  return function;
}

// A table is a run of (change of value, length of code). -1 where it has no value.
int32_t GoTable::value_at(uint32_t table, uint64_t offset) const {
  if (table == 0) return -1;
  ByteReader in(clamped(value_tables_, table));
  uint32_t value = UINT32_MAX;
  uint64_t end = 0;
  for (bool first = true;; first = false) {
    const auto zigzag = static_cast<uint32_t>(in.uleb());
    if (zigzag == 0 && !first) return -1;
    value += (zigzag & 1) != 0 ? ~(zigzag >> 1) : zigzag >> 1;
    end += in.uleb() * instruction_bytes_;
    if (offset < end) return static_cast<int32_t>(value);
  }
}

std::optional<GoTable::InlinedCall> GoTable::inlined_call(const Function& function,
                                                          int32_t index) const {
  const uint64_t entry_bytes = since_1_20_ ? 16 : 20;
  const uint64_t name_field = since_1_20_ ? 4 : 12;
  ByteReader in(clamped(function_data_, function.inline_tree + index * entry_bytes + name_field));
  const uint32_t name = in.read<uint32_t>();
  const uint32_t call_offset = in.read<uint32_t>();
  const bool begins_a_name = name < names_.size() && (name == 0 || names_[name - 1] == '\0');
  // A caller comes before what it calls, which also ends every walk.
  if (in.failed() || !begins_a_name || call_offset >= function.bytes ||
      value_at(function.inline_table, call_offset) >= index) {
    return std::nullopt;
  }
  return InlinedCall{c_string_at(names_, name), call_offset};
}

CallChain GoTable::find(uint64_t address) const {
  if (address < text_ + entry_of(0) || address >= text_ + entry_of(function_count_)) return {};
  uint64_t low = 0;
  for (uint64_t high = function_count_; high - low > 1;) {
    const uint64_t middle = (low + high) / 2;
    (text_ + entry_of(middle) <= address ? low : high) = middle;
  }
  const Function holder = function(low);
  const std::string_view holder_name = c_string_at(names_, holder.name);
  uint64_t offset = address - text_ - holder.entry;
  // Padding, and C code that lies between Go functions, have no line.
  if (value_at(holder.line_table, offset) < 0) return {};

  const auto place = [&](std::string_view name) {
    const int32_t file = value_at(holder.file_table, offset);
    ByteReader entry(clamped(unit_files_, (uint64_t{holder.first_unit_file} + file) * 4));
    return SourceLocation{
        name, file < 0 ? std::string_view() : c_string_at(file_names_, entry.read<uint32_t>()),
        static_cast<uint32_t>(std::max(value_at(holder.line_table, offset), 0))};
  };
  CallChain chain;
  for (int32_t index = 0; (index = value_at(holder.inline_table, offset)) >= 0;) {
    const auto call = inlined_call(holder, index);
    // The line is then one of an inlined function that cannot be named.
    if (!call) return {{.function = holder_name}};
    if (chain.size() + 1 < kMaxInlineDepth) chain.push_back(place(call->name));
    offset = call->call_offset;
  }
  chain.push_back(place(holder_name));
  return chain;
}

}  // namespace alloctrace::symbolizer::names

#include "symbolizer/names/line_table.h"

#include <dwarf.h>

#include <filesystem>
#include <optional>
#include <utility>

namespace alloctrace::symbolizer::names {
namespace {

struct FormValue {
  uint64_t number = 0;
  std::string_view text;
};

// Nothing for a form that line tables do not use, since its length is then unknown.
std::optional<FormValue> read_form(ByteReader& in, uint64_t form, uint64_t offset_bytes,
                                   const LineSections& sections) {
  const auto text_in = [&](std::string_view section) {
    return FormValue{.text = c_string_at(section, in.word(offset_bytes))};
  };
  switch (form) {
    case DW_FORM_string: return FormValue{.text = in.c_string()};
    case DW_FORM_line_strp: return text_in(sections.line_str);
    case DW_FORM_strp: return text_in(sections.str);
    case DW_FORM_udata: return FormValue{in.uleb()};
    case DW_FORM_data1: return FormValue{in.read<uint8_t>()};
    case DW_FORM_data2: return FormValue{in.read<uint16_t>()};
    case DW_FORM_data4: return FormValue{in.read<uint32_t>()};
    case DW_FORM_data8: return FormValue{in.read<uint64_t>()};
    case DW_FORM_data16: return FormValue{.text = in.take(16)};
    case DW_FORM_block: return FormValue{.text = in.take(in.uleb())};
    default: return std::nullopt;
  }
}

}  // namespace

struct LineTable::Header {
  uint64_t offset_bytes = 4;
  uint8_t instruction_bytes = 1;
  int8_t line_base = 0;
  uint8_t line_range = 0;
  uint8_t opcode_base = 0;
  std::string_view operand_counts;  // of opcodes 1 to opcode_base - 1
};

LineTable::LineTable(const LineSections& sections, uint64_t offset,
                     std::string_view compile_directory, const RangeIndex& code) {
  Header header;
  ByteReader section(clamped(sections.line, offset));
  uint64_t length = section.read<uint32_t>();
  if (length == UINT32_MAX) {
    header.offset_bytes = 8;
    length = section.read<uint64_t>();
  }
  ByteReader unit(section.take(length));
  const uint64_t version = unit.read<uint16_t>();
  if (version >= 5) unit.take(2);  // the sizes of an address and of a segment selector

  ByteReader in(unit.take(unit.word(header.offset_bytes)));
  header.instruction_bytes = in.read<uint8_t>();
  in.take(version >= 4 ? 2 : 1);  // operations per instruction, and default_is_stmt
  header.line_base = in.read<int8_t>();
  header.line_range = in.read<uint8_t>();
  header.opcode_base = in.read<uint8_t>();
  header.operand_counts = in.take(uint64_t{header.opcode_base} - 1);
  if (in.failed() || version < 2 || version > 5 || header.line_range == 0) return;

  if (version == 5) {
    directories_ = read_entries(in, header, sections);
    files_ = read_entries(in, header, sections);
    if (!directories_.empty() && directories_[0].name.empty()) {
      directories_[0].name = compile_directory;
    }
  } else {
    directories_.push_back({compile_directory});
    read_old_files(in);
  }
  run(unit, header, code);
  rows_.resize(sequence_starts_.back());
  rows_.shrink_to_fit();
  sequences_.seal();
}

void LineTable::read_old_files(ByteReader& in) {
  for (std::string_view name; !(name = in.c_string()).empty();) directories_.push_back({name});
  files_.emplace_back();  // they count from 1
  for (std::string_view name; !(name = in.c_string()).empty();) {
    files_.push_back({name, in.uleb()});
    in.uleb();  // time
    in.uleb();  // size
  }
}

std::vector<LineTable::File> LineTable::read_entries(ByteReader& in, const Header& header,
                                                     const LineSections& sections) {
  std::vector<std::pair<uint64_t, uint64_t>> format(in.read<uint8_t>());
  for (auto& [content, form] : format) {
    content = in.uleb();
    form = in.uleb();
  }
  std::vector<File> entries;
  for (uint64_t left = in.uleb(); left > 0 && !format.empty(); --left) {
    File entry;
    for (const auto& [content, form] : format) {
      const auto value = read_form(in, form, header.offset_bytes, sections);
      if (!value || in.failed()) {
        in.fail();
        return {};
      }
      if (content == DW_LNCT_path) entry.name = value->text;
      if (content == DW_LNCT_directory_index) entry.directory = value->number;
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

void LineTable::run(ByteReader program, const Header& header, const RangeIndex& code) {
  constexpr Row kInitial{.address = 0, .file = 1, .line = 1};
  Row row = kInitial;
  const auto advance = [&](uint64_t count) { row.address += count * header.instruction_bytes; };
  const auto emit = [&] {
    // Of several rows for one address, the last describes the instruction.
    if (rows_.size() > sequence_starts_.back() && rows_.back().address == row.address) {
      rows_.pop_back();
    }
    rows_.push_back(row);
  };

  while (!program.at_end()) {
    const uint8_t opcode = program.read<uint8_t>();
    if (opcode >= header.opcode_base) {
      const int special = opcode - header.opcode_base;
      advance(special / header.line_range);
      row.line += static_cast<uint32_t>(header.line_base + special % header.line_range);
      emit();
      continue;
    }
    switch (opcode) {
      case 0: {
        ByteReader extended(program.take(program.uleb()));
        const uint8_t operation = extended.read<uint8_t>();
        if (operation == DW_LNE_set_address) row.address = extended.word(extended.rest().size());
        if (operation == DW_LNE_end_sequence) {
          end_sequence(std::exchange(row, kInitial).address, code);
        }
        break;
      }
      case DW_LNS_copy: emit(); break;
      case DW_LNS_advance_pc: advance(program.uleb()); break;
      case DW_LNS_advance_line: row.line += static_cast<uint32_t>(program.sleb()); break;
      case DW_LNS_set_file: row.file = static_cast<uint32_t>(program.uleb()); break;
      case DW_LNS_const_add_pc: advance((255 - header.opcode_base) / header.line_range); break;
      case DW_LNS_fixed_advance_pc: row.address += program.read<uint16_t>(); break;
      default:
        for (auto left = static_cast<uint8_t>(header.operand_counts[opcode - 1]); left > 0;
             --left) {
          program.uleb();
        }
    }
  }
}

void LineTable::end_sequence(uint64_t end, const RangeIndex& code) {
  const size_t start = sequence_starts_.back();
  if (start == rows_.size() || !code.contains(rows_[start].address)) {
    rows_.resize(start);
    return;
  }
  sequences_.add({rows_[start].address, end}, sequence_starts_.size() - 1);
  sequence_starts_.push_back(rows_.size());
}

const LineTable::Row* LineTable::find(uint64_t address) const {
  // Functions that the linker folded into one have a sequence each. Take the first.
  const auto sequence = sequences_.lowest_value(address);
  if (!sequence) return nullptr;
  const Row* first = rows_.data() + sequence_starts_[*sequence];
  const Row* last = rows_.data() + sequence_starts_[*sequence + 1];
  return std::partition_point(first + 1, last, [&](const Row& r) { return r.address <= address; }) -
         1;
}

std::string_view LineTable::path(uint64_t file) {
  if (file >= files_.size()) return {};
  File& entry = files_[file];
  if (entry.path.empty() && !entry.name.empty()) {
    // Appending an absolute path replaces what came before.
    std::filesystem::path whole;
    if (entry.directory < directories_.size()) {
      whole = directories_[0].name;
      if (entry.directory != 0) whole /= directories_[entry.directory].name;
    }
    entry.path = (whole / entry.name).lexically_normal();
  }
  return entry.path;
}

}  // namespace alloctrace::symbolizer::names

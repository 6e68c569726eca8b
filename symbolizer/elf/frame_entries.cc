#include "symbolizer/elf/frame_entries.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer {
namespace {

constexpr uint8_t kFormatBits = 0x0f;
constexpr uint8_t kBaseBits = 0x70;

std::string_view between(const uint8_t* start, const uint8_t* end) {
  if (start == nullptr || end < start) return {};
  return {reinterpret_cast<const char*>(start), static_cast<size_t>(end - start)};
}

// Bytes together with the address at which they are loaded, for DW_EH_PE_* pointers.
struct LoadedBytes {
  std::string_view bytes;
  ElfAddress address;
  unsigned word_bytes = 8;

  uint64_t read_number(ByteReader& reader, uint8_t encoding) const {
    switch (encoding & kFormatBits) {
      case DW_EH_PE_absptr: return reader.word(word_bytes);
      case DW_EH_PE_uleb128: return reader.uleb();
      case DW_EH_PE_udata2: return reader.read<uint16_t>();
      case DW_EH_PE_udata4: return reader.read<uint32_t>();
      case DW_EH_PE_udata8:
      case DW_EH_PE_sdata8: return reader.read<uint64_t>();
      case DW_EH_PE_sleb128: return reader.sleb();
      case DW_EH_PE_sdata2: return reader.read<int16_t>();
      case DW_EH_PE_sdata4: return reader.read<int32_t>();
      default: reader.fail(); return 0;
    }
  }

  // `reader` must be within `bytes`. A null pointer stays null whatever its base.
  ElfAddress read_pointer(ByteReader& reader, uint8_t encoding) const {
    const char* position = reader.rest().data();
    uint64_t value = read_number(reader, encoding);
    if (value == 0) return {};
    if ((encoding & kBaseBits) == DW_EH_PE_pcrel) {
      value += address.value + static_cast<uint64_t>(position - bytes.data());
    } else if ((encoding & kBaseBits) != DW_EH_PE_absptr) {
      reader.fail();
    }
    return {word_bytes == 8 ? value : value & UINT32_MAX};
  }
};

std::optional<CommonEntry> parse_common(const Dwarf_CIE& cie, const LoadedBytes& table) {
  CommonEntry common{
      .instructions = between(cie.initial_instructions, cie.initial_instructions_end),
      .code_factor = cie.code_alignment_factor,
      .data_factor = cie.data_alignment_factor,
      .return_register = cie.return_address_register};
  const std::string_view letters = cie.augmentation;
  if (letters.empty()) return common;
  if (letters[0] != 'z') return std::nullopt;
  common.has_augmentation_data = true;
  ByteReader data(
      {reinterpret_cast<const char*>(cie.augmentation_data), cie.augmentation_data_size});
  for (const char letter : letters.substr(1)) {
    switch (letter) {
      case 'R': common.address_encoding = data.read<uint8_t>(); break;
      case 'L': common.lsda_encoding = data.read<uint8_t>(); break;
      case 'P': table.read_number(data, data.read<uint8_t>()); break;
      case 'S': common.is_signal_frame = true; break;
      default: return std::nullopt;
    }
  }
  if (data.failed()) return std::nullopt;
  return common;
}

std::optional<FrameEntry> parse_entry(const Dwarf_FDE& fde, const CommonEntry& common,
                                      const LoadedBytes& table) {
  ByteReader reader(between(fde.start, fde.end));
  FrameEntry entry{.start = table.read_pointer(reader, common.address_encoding), .common = &common};
  entry.end = entry.start + table.read_number(reader, common.address_encoding);
  if (common.has_augmentation_data) {
    ByteReader data(reader.take(reader.uleb()));
    if (common.lsda_encoding != DW_EH_PE_omit) {
      const ElfAddress lsda = table.read_pointer(data, common.lsda_encoding);
      if (!data.failed()) entry.lsda = lsda;
    }
  }
  entry.instructions = reader.rest();
  // Linkers leave the entries of functions that they discarded at address 0.
  if (reader.failed() || entry.start.value == 0 || entry.end <= entry.start) return std::nullopt;
  return entry;
}

}  // namespace

struct FrameEntries::Table : LoadedBytes {
  bool is_eh_frame = true;
  uint64_t max_entries = UINT64_MAX;

  static Table eh_frame_of(const ElfFile& file) {
    if (const auto* section = file.find_section(".eh_frame")) {
      return {{file.bytes_of(*section), {section->header.sh_addr}, file.word_bytes()}};
    }
    // .eh_frame_hdr tells where the table starts and how many FDEs it has, but not its size.
    const GElf_Phdr* index = file.find_program_header(PT_GNU_EH_FRAME);
    if (index == nullptr) return {};
    const LoadedBytes header{file.bytes_at({index->p_vaddr}), {index->p_vaddr}, file.word_bytes()};
    ByteReader reader(header.bytes);
    const auto version = reader.read<uint8_t>();
    const auto start_encoding = reader.read<uint8_t>();
    const auto count_encoding = reader.read<uint8_t>();
    reader.read<uint8_t>();
    const ElfAddress start = header.read_pointer(reader, start_encoding);
    Table table{{file.bytes_at(start), start, file.word_bytes()}};
    if (count_encoding != DW_EH_PE_omit) {
      table.max_entries = header.read_number(reader, count_encoding);
    }
    return version == 1 && !reader.failed() ? table : Table{};
  }
};

FrameEntries::FrameEntries(const ElfFile& file) : file_(file) {
  read(Table::eh_frame_of(file));
  sort_and_drop_overlaps();

  // Go's .debug_frame describes neither its saved frame pointers nor its stack switches, which
  // the frame pointers themselves get right.
  const Section* debug_frame = file.find_section(".debug_frame");
  if (debug_frame == nullptr || file.is_go()) return;
  const size_t before = entries_.size();
  read({{file.bytes_of(*debug_frame), {}, file.word_bytes()}, false});
  if (entries_.size() != before) sort_and_drop_overlaps();
}

void FrameEntries::read(const Table& table) {
  if (table.bytes.empty()) return;
  Elf_Data data{.d_buf = const_cast<char*>(table.bytes.data()),
                .d_type = ELF_T_BYTE,
                .d_version = EV_CURRENT,
                .d_size = table.bytes.size()};
  const auto read_at = [&](Dwarf_Off offset, Dwarf_Off& next, Dwarf_CFI_Entry& raw) {
    next = offset;
    if (offset >= table.bytes.size()) return 1;
    return dwarf_next_cfi(file_.header().e_ident, &data, table.is_eh_frame, offset, &next, &raw);
  };

  std::unordered_map<Dwarf_Off, const CommonEntry*> by_offset;
  const auto common_at = [&](Dwarf_Off offset) {
    const auto [known, is_new] = by_offset.try_emplace(offset);
    Dwarf_CFI_Entry raw;
    Dwarf_Off ignored = 0;
    if (is_new && read_at(offset, ignored, raw) == 0 && dwarf_cfi_cie_p(&raw)) {
      if (auto common = parse_common(raw.cie, table))
        known->second = &common_.emplace_back(*common);
    }
    return known->second;
  };

  uint64_t count = 0;
  for (Dwarf_Off offset = 0, next = 0; count < table.max_entries; offset = next) {
    Dwarf_CFI_Entry raw;
    const int outcome = read_at(offset, next, raw);
    if (outcome > 0 || next <= offset) break;
    if (outcome < 0 || dwarf_cfi_cie_p(&raw)) continue;
    ++count;
    const CommonEntry* common = common_at(raw.fde.CIE_pointer);
    if (common == nullptr) continue;
    const auto entry = parse_entry(raw.fde, *common, table);
    if (entry && entry->end - entry->start <= file_.code_at(entry->start).size()) {
      entries_.push_back(*entry);
    }
  }
}

void FrameEntries::sort_and_drop_overlaps() {
  std::ranges::stable_sort(entries_, {}, [](const FrameEntry& entry) { return entry.start.value; });
  size_t kept = 0;
  for (const FrameEntry& entry : entries_) {
    if (kept > 0 && entry.start < entries_[kept - 1].end) {
      // A signal trampoline's entry starts a byte early on purpose.
      if (!entry.common->is_signal_frame || entry.start == entries_[kept - 1].start) continue;
      entries_[kept - 1].end = entry.start;
    }
    entries_[kept++] = entry;
  }
  entries_.resize(kept);
}

const FrameEntry* FrameEntries::find(ElfAddress address) const {
  const auto found = std::ranges::partition_point(
      entries_, [&](const FrameEntry& entry) { return entry.end <= address; });
  return found != entries_.end() && found->start <= address ? &*found : nullptr;
}

std::vector<ElfAddress> FrameEntries::landing_pads(const FrameEntry& entry) const {
  if (entry.lsda.value == 0) return {};
  const LoadedBytes table{file_.bytes_at(entry.lsda), entry.lsda, file_.word_bytes()};
  ByteReader reader(table.bytes);
  ElfAddress base = entry.start;
  if (const auto encoding = reader.read<uint8_t>(); encoding != DW_EH_PE_omit) {
    base = table.read_pointer(reader, encoding);
  }
  if (reader.read<uint8_t>() != DW_EH_PE_omit) reader.uleb();  // the type table

  std::vector<ElfAddress> pads;
  const auto encoding = reader.read<uint8_t>();
  for (ByteReader sites(reader.take(reader.uleb())); !sites.at_end();) {
    const uint64_t site = table.read_number(sites, encoding);
    table.read_number(sites, encoding);  // its length
    const uint64_t pad = table.read_number(sites, encoding);
    sites.uleb();  // its action
    // With basic-block sections the table runs on into those of the function's other parts.
    if (sites.failed() || site >= entry.end - entry.start) break;
    if (pad != 0 && find(base + pad) != nullptr) pads.push_back(base + pad);
  }
  return pads;
}

}  // namespace alloctrace::symbolizer

#include "symbolizer/names/split_unit.h"

#include <dwarf.h>

#include "symbolizer/elf/byte_reader.h"
#include "symbolizer/names/dwarf_attributes.h"

namespace alloctrace::symbolizer::names {
namespace {

// DWARF 5 has it in the unit's header, and the GNU extension to DWARF 4 in an attribute.
uint64_t unit_id(Dwarf_Die& unit) {
  if (const uint64_t id = number_of(unit, DW_AT_GNU_dwo_id); id != 0) return id;
  uint64_t id = 0;
  dwarf_cu_info(unit.cu, nullptr, nullptr, nullptr, nullptr, &id, nullptr, nullptr);
  return id;
}

}  // namespace

std::string_view SplitUnit::file_name(Dwarf_Die unit) {
  const std::string_view name = string_of(unit, DW_AT_dwo_name);
  return name.empty() ? string_of(unit, DW_AT_GNU_dwo_name) : name;
}

Result<SplitUnit> SplitUnit::open(int fd, const ElfFile& linked, Dwarf_Die skeleton) {
  auto elf = ElfFile::open_whole(fd);
  if (!elf) return fail(elf.error());
  const auto file = std::make_shared<const ElfFile>(std::move(*elf));
  auto sections = SplitSections::of(*file);
  if (!sections) return fail(sections.error());
  // With -fdebug-types-section, gcc gives each type a section of this name too.
  for (const Section& section : file->sections()) {
    if (section.name != ".debug_info.dwo") continue;
    SplitSections one = *sections;
    one.info = file->bytes_of(section);
    if (auto split = read(file, one, linked, skeleton)) return split;
  }
  return read(file, *sections, linked, skeleton);
}

Result<SplitUnit> SplitUnit::open(const std::shared_ptr<const DwarfPackage>& package,
                                  const ElfFile& linked, Dwarf_Die skeleton) {
  return package->find(unit_id(skeleton)).and_then([&](const SplitSections& sections) {
    return read(package, sections, linked, skeleton);
  });
}

Result<SplitUnit> SplitUnit::read(std::shared_ptr<const void> file, const SplitSections& sections,
                                  const ElfFile& linked, Dwarf_Die skeleton) {
  auto reader = DwarfReader::open({{".debug_info.dwo", sections.info},
                                   {".debug_abbrev.dwo", sections.abbreviations},
                                   {".debug_str.dwo", sections.strings},
                                   {".debug_str_offsets.dwo", sections.string_offsets}});
  if (!reader) return fail(reader.error());
  SplitUnit split(std::move(file), std::move(*reader));
  Dwarf* dwarf = split.dwarf_.get();

  Dwarf_CU* unit = nullptr;
  do {
    if (dwarf_get_units(dwarf, unit, &unit, nullptr, nullptr, &split.root_, nullptr) != 0) {
      return fail(ErrorKind::kInvalid, "is of another build");
    }
  } while (split.root_.cu == nullptr || unit_id(split.root_) != unit_id(skeleton));
  dwarf_cu_info(unit, &split.version_, nullptr, nullptr, nullptr, nullptr, &split.address_bytes_,
                &split.offset_bytes_);

  const auto linked_part = [&](std::string_view section, unsigned base) {
    return clamped(linked.debug_bytes(section), number_of(skeleton, base));
  };
  if (split.version_ >= 5) {
    split.addresses_ = linked_part("addr", DW_AT_addr_base);
    split.range_lists_ = sections.range_lists;
  } else {
    split.addresses_ = linked_part("addr", DW_AT_GNU_addr_base);
    split.range_lists_ = linked_part("ranges", DW_AT_GNU_ranges_base);
  }
  split.info_ = sections.info;
  dwarf_lowpc(&skeleton, &split.base_address_);
  return split;
}

// dwarf_formudata() checks indexes and offsets against sections that a .dwo file lacks.
uint64_t SplitUnit::number(const Dwarf_Attribute& attribute) const {
  ByteReader in(clamped(info_, reinterpret_cast<uintptr_t>(attribute.valp) -
                                   reinterpret_cast<uintptr_t>(info_.data())));
  switch (attribute.form) {
    case DW_FORM_addr: return in.word(address_bytes_);
    case DW_FORM_sec_offset: return in.word(offset_bytes_);
    case DW_FORM_addrx1:
    case DW_FORM_data1: return in.read<uint8_t>();
    case DW_FORM_addrx2:
    case DW_FORM_data2: return in.read<uint16_t>();
    case DW_FORM_addrx3: return in.read<uint32_t>() & 0xffffff;
    case DW_FORM_addrx4:
    case DW_FORM_data4: return in.read<uint32_t>();
    case DW_FORM_data8: return in.read<uint64_t>();
    default: return in.uleb();
  }
}

uint64_t SplitUnit::address_at(uint64_t index) const {
  return ByteReader(clamped(addresses_, index * address_bytes_)).word(address_bytes_);
}

uint64_t SplitUnit::address(const Dwarf_Attribute& attribute) const {
  return attribute.form == DW_FORM_addr ? number(attribute) : address_at(number(attribute));
}

std::vector<PcRange> SplitUnit::ranges(Dwarf_Die& die) const {
  Dwarf_Attribute list, low, high;
  if (dwarf_attr(&die, DW_AT_ranges, &list) != nullptr) {
    return version_ >= 5 ? read_range_list(list) : read_old_range_list(list);
  }
  if (dwarf_attr(&die, DW_AT_low_pc, &low) == nullptr) return {};
  if (dwarf_attr(&die, DW_AT_high_pc, &high) == nullptr) return {};
  const uint64_t begin = address(low);
  const bool is_address = high.form == DW_FORM_addr || high.form == DW_FORM_addrx ||
                          high.form == DW_FORM_GNU_addr_index;
  return {{begin, is_address ? address(high) : begin + number(high)}};
}

std::vector<PcRange> SplitUnit::read_range_list(const Dwarf_Attribute& attribute) const {
  uint64_t offset = number(attribute);
  if (attribute.form == DW_FORM_rnglistx) {
    const uint64_t header_bytes = offset_bytes_ == 8 ? 20 : 12;
    offset = header_bytes + ByteReader(clamped(range_lists_, header_bytes + offset * offset_bytes_))
                                .word(offset_bytes_);
  }
  std::vector<PcRange> ranges;
  uint64_t base = base_address_;
  for (ByteReader in(clamped(range_lists_, offset));;) {
    PcRange range;
    switch (in.read<uint8_t>()) {
      case DW_RLE_base_addressx: base = address_at(in.uleb()); continue;
      case DW_RLE_base_address: base = in.word(address_bytes_); continue;
      case DW_RLE_startx_endx: range = {address_at(in.uleb()), address_at(in.uleb())}; break;
      case DW_RLE_offset_pair: range = {base + in.uleb(), base + in.uleb()}; break;
      case DW_RLE_start_end: range = {in.word(address_bytes_), in.word(address_bytes_)}; break;
      case DW_RLE_startx_length:
        range.start = address_at(in.uleb());
        range.end = range.start + in.uleb();
        break;
      case DW_RLE_start_length:
        range.start = in.word(address_bytes_);
        range.end = range.start + in.uleb();
        break;
      default: return ranges;
    }
    ranges.push_back(range);
  }
}

std::vector<PcRange> SplitUnit::read_old_range_list(const Dwarf_Attribute& attribute) const {
  const uint64_t new_base_marker = address_bytes_ == 4 ? UINT32_MAX : UINT64_MAX;
  std::vector<PcRange> ranges;
  uint64_t base = base_address_;
  for (ByteReader in(clamped(range_lists_, number(attribute)));;) {
    const PcRange entry{in.word(address_bytes_), in.word(address_bytes_)};
    if (in.failed() || (entry.start == 0 && entry.end == 0)) return ranges;
    if (entry.start == new_base_marker) {
      base = entry.end;
    } else {
      ranges.push_back({base + entry.start, base + entry.end});
    }
  }
}

}  // namespace alloctrace::symbolizer::names

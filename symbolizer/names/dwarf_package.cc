#include "symbolizer/names/dwarf_package.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer::names {
namespace {

// DW_SECT_*. In version 2, number 8 is for macros.
constexpr uint32_t kInfoColumn = 1;
constexpr uint32_t kAbbreviationsColumn = 3;
constexpr uint32_t kStringOffsetsColumn = 6;
constexpr uint32_t kRangeListsColumn = 8;

constexpr uint64_t kMaxColumns = 64;
// A real table is at most two thirds full, so only a damaged one has a longer run of collisions.
constexpr uint64_t kMaxProbes = 4096;

template <class T>
T element_of(std::string_view table, uint64_t index) {
  return ByteReader(clamped(table, index * sizeof(T))).read<T>();
}

}  // namespace

Result<SplitSections> SplitSections::of(const ElfFile& file) {
  SplitSections sections;
  for (const auto& [suffix, bytes] : {std::pair{"info.dwo", &sections.info},
                                      {"abbrev.dwo", &sections.abbreviations},
                                      {"str.dwo", &sections.strings},
                                      {"str_offsets.dwo", &sections.string_offsets},
                                      {"rnglists.dwo", &sections.range_lists}}) {
    const auto read = file.read_debug_section(suffix);
    if (!read) return fail(read.error());
    *bytes = *read;
  }
  return sections;
}

Result<std::shared_ptr<const DwarfPackage>> DwarfPackage::open(int fd) {
  auto elf = ElfFile::open_whole(fd);
  if (!elf) return fail(elf.error());
  auto package = std::make_shared<DwarfPackage>(std::move(*elf));
  if (const Status indexed = package->read_index(); !indexed) return fail(indexed.error());
  return package;
}

Status DwarfPackage::read_index() {
  const auto index = elf_.read_debug_section("cu_index");
  if (!index) return fail(index.error());
  if (index->empty()) return fail(ErrorKind::kInvalid, "has no index of its units");
  ByteReader reader(*index);
  version_ = reader.read<uint16_t>();
  reader.read<uint16_t>();
  if (version_ != 2 && version_ != 5) {
    return fail(ErrorKind::kUnsupported, "has an index of version {}, not 2 or 5", version_);
  }
  columns_ = reader.read<uint32_t>();
  const uint64_t units = reader.read<uint32_t>();
  slots_ = reader.read<uint32_t>();
  if (columns_ > kMaxColumns || std::popcount(slots_) > 1) reader.fail();
  ids_ = reader.take(slots_ * sizeof(uint64_t));
  rows_ = reader.take(slots_ * sizeof(uint32_t));
  kinds_ = reader.take(columns_ * sizeof(uint32_t));
  offsets_ = reader.take(units * kinds_.size());
  sizes_ = reader.take(units * kinds_.size());
  if (reader.failed()) return fail(ErrorKind::kInvalid, "has a damaged index of its units");
  return {};
}

std::optional<uint64_t> DwarfPackage::find_row(uint64_t unit_id) const {
  const uint64_t step = unit_id >> 32 | 1;
  for (uint64_t probe = 0; probe < std::min(slots_, kMaxProbes); ++probe) {
    const uint64_t slot = (unit_id + probe * step) & (slots_ - 1);
    const auto row = element_of<uint32_t>(rows_, slot);  // counted from 1
    if (row == 0) break;
    if (element_of<uint64_t>(ids_, slot) == unit_id) return row - 1;
  }
  return std::nullopt;
}

std::string_view DwarfPackage::part_of(std::string_view section, uint32_t kind,
                                       uint64_t row) const {
  for (uint64_t column = 0; column < columns_; ++column) {
    if (element_of<uint32_t>(kinds_, column) != kind) continue;
    const uint64_t cell = row * columns_ + column;
    return clamped(section, element_of<uint32_t>(offsets_, cell),
                   element_of<uint32_t>(sizes_, cell));
  }
  return {};
}

Result<SplitSections> DwarfPackage::find(uint64_t unit_id) const {
  const auto row = find_row(unit_id);
  if (!row) return fail(ErrorKind::kNotFound, "is of another build, or lacks some units");
  return SplitSections::of(elf_).map([&](const SplitSections& whole) {
    return SplitSections{
        .info = part_of(whole.info, kInfoColumn, *row),
        .abbreviations = part_of(whole.abbreviations, kAbbreviationsColumn, *row),
        .strings = whole.strings,
        .string_offsets = part_of(whole.string_offsets, kStringOffsetsColumn, *row),
        .range_lists = version_ == 5 ? part_of(whole.range_lists, kRangeListsColumn, *row) : ""};
  });
}

}  // namespace alloctrace::symbolizer::names

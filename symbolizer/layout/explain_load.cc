#include "symbolizer/layout/explain_load.h"

#include <algorithm>
#include <optional>
#include <set>

namespace alloctrace::symbolizer {
namespace {

bool overlap(uint64_t start, uint64_t bytes, uint64_t other_start, uint64_t other_bytes) {
  return start < other_start ? other_start - start < bytes : start - other_start < other_bytes;
}

std::span<const Mapping> mappings_within(std::span<const Mapping> all, const AddressRange& range) {
  const auto first = std::ranges::partition_point(
      all, [&](const Mapping& mapping) { return mapping.range.end <= range.start; });
  return {first, std::partition_point(first, all.end(), [&](const Mapping& mapping) {
            return mapping.range.start < range.end;
          })};
}

// Cuts both extents wherever anything starts or ends, so that one cause holds for each piece.
class Explainer {
 public:
  Explainer(const ElfLayout& layout, const Load& load, std::span<const Mapping> address_space)
      : layout_(layout), address_space_(address_space) {
    result_.bias = load.bias;
    result_.dwfl = {{load.bias + layout.dwfl_start.value}, {load.bias + layout.dwfl_end.value}};
    for (const Segment& segment : layout.segments) segments_.emplace_back(segment, load.bias);
    collect_mappings(load);
  }

  LoadExplanation explain() && {
    const std::set<RuntimeAddress> cuts = find_cuts();
    for (auto start = cuts.begin(), end = std::next(start); end != cuts.end(); start = end++) {
      add_piece({*start, *end});
    }
    for (Difference& difference : result_.differences) name_sections(difference);
    return std::move(result_);
  }

 private:
  void collect_mappings(const Load& load) {
    auto& mappings = result_.mappings;
    for (const Mapping* mapping : load.mappings) mappings.push_back({*mapping});
    for (size_t i = 0; i < segments_.size(); ++i) {
      const PlacedSegment& segment = segments_[i];
      for (auto& [mapping, mapped] : mappings) {
        const AddressRange part = mapping.range.intersection(segment.file_pages);
        if (mapping.file != 0 && !part.empty() && segment.is_shown_by(mapping, part.start)) {
          mapped.push_back(i);
        }
      }
      // The kernel merges bss with whatever anonymous memory comes next.
      const RuntimeAddress anonymous_start =
          segment.file_end == segment.memory.start ? segment.pages.start : segment.file_pages.end;
      const AddressRange bss{anonymous_start, segment.pages.end};
      for (Mapping mapping : mappings_within(address_space_, bss)) {
        mapping.range = mapping.range.intersection(bss);
        if (mapping.file == 0 && !mapping.range.empty()) mappings.push_back({mapping, {i}});
      }
    }
    std::ranges::sort(mappings, {}, [](const auto& own) { return own.mapping.range.start.value; });
    result_.mmap = {mappings.front().mapping.range.start, mappings.back().mapping.range.end};
  }

  std::set<RuntimeAddress> find_cuts() const {
    const AddressRange whole{std::min(result_.mmap.start, result_.dwfl.start),
                             std::max(result_.mmap.end, result_.dwfl.end)};
    std::set<RuntimeAddress> cuts{whole.start, whole.end};
    const auto cut = [&](const AddressRange& range) {
      if (whole.contains(range.start)) cuts.insert(range.start);
      if (whole.contains(range.end)) cuts.insert(range.end);
    };
    cut(result_.mmap);
    cut(result_.dwfl);
    for (const Mapping& mapping : mappings_within(address_space_, whole)) cut(mapping.range);
    for (const PlacedSegment& segment : segments_) {
      cut(segment.memory);
      cut(segment.pages);
      cut({segment.file_end, segment.file_pages.end});
      for (const Segment& other : layout_.segments) {
        const RuntimeAddress copy = segment.memory.start + (other.offset - segment.offset);
        if (segment.file_pages.contains(copy)) cut({copy, copy});
        const RuntimeAddress copy_end = copy + other.file_bytes;
        if (segment.file_pages.contains(copy_end)) cut({copy_end, copy_end});
      }
    }
    return cuts;
  }

  const ModuleMapping* own_mapping_at(RuntimeAddress address) const {
    const auto found = std::ranges::partition_point(
        result_.mappings, [&](const auto& own) { return own.mapping.range.end <= address; });
    const bool covers = found != result_.mappings.end() && found->mapping.range.contains(address);
    return covers ? &*found : nullptr;
  }

  // The segment that holds `address`, or else one whose pages do.
  std::optional<size_t> segment_at(RuntimeAddress address) const {
    std::optional<size_t> nearest;
    for (size_t i = 0; i < segments_.size(); ++i) {
      if (segments_[i].memory.contains(address)) return i;
      if (segments_[i].pages.contains(address)) nearest = i;
    }
    return nearest;
  }

  bool is_copy_of_a_segment(const PlacedSegment& segment, const Mapping& mapping,
                            RuntimeAddress address) const {
    // The loader clears the rest of the page in which bss starts.
    const bool is_cleared = segment.file_end < segment.memory.end && address >= segment.file_end;
    return mapping.file != 0 && !is_cleared &&
           std::ranges::any_of(layout_.segments, [&](const Segment& other) {
             return overlap(mapping.offset_at(address).value, 1, other.offset.value,
                            other.file_bytes);
           });
  }

  Cause cause_outside_segments(RuntimeAddress address) const {
    const auto is_below = [&](const PlacedSegment& segment) {
      return segment.pages.end <= address;
    };
    if (std::ranges::none_of(segments_, is_below)) {
      return result_.dwfl.contains(address) ? Cause::kAlignment : Cause::kUnknown;
    }
    if (!std::ranges::all_of(segments_, is_below)) return Cause::kGap;
    return result_.mappings.back().mapping.name == kVdsoName ? Cause::kWholeImage : Cause::kUnknown;
  }

  // None where mmap and dwfl agree.
  std::optional<Cause> cause_at(RuntimeAddress address, const ModuleMapping* own,
                                bool is_occupied) const {
    const auto index = segment_at(address);
    if (!index) return cause_outside_segments(address);
    if (own == nullptr) return is_occupied ? Cause::kReplaced : Cause::kUnmapped;
    const PlacedSegment& segment = segments_[*index];
    if (std::ranges::count(own->segments, *index) == 0) return Cause::kUnknown;
    if (!segment.memory.contains(address)) {
      return is_copy_of_a_segment(segment, own->mapping, address) ? Cause::kSharedPage
                                                                  : Cause::kPageRounding;
    }
    if (!result_.dwfl.contains(address)) return Cause::kUnknown;
    return address < segment.file_end ? std::nullopt : std::optional(Cause::kBss);
  }

  void add_piece(const AddressRange& range) {
    const ModuleMapping* own = own_mapping_at(range.start);
    Difference piece{
        .range = range, .in_mmap = own != nullptr, .in_dwfl = result_.dwfl.contains(range.start)};
    if (!piece.in_mmap && !piece.in_dwfl) return;
    if (const auto others = mappings_within(address_space_, range); !own && !others.empty()) {
      piece.occupant = others[0].name.empty() ? "anonymous memory" : others[0].name;
    }
    const auto cause = cause_at(range.start, own, !piece.occupant.empty());
    if (!cause) return;
    piece.cause = *cause;

    Difference* last = result_.differences.empty() ? nullptr : &result_.differences.back();
    // A shared page's sections are found by file offset, which jumps between mappings.
    const bool continues =
        last != nullptr && last->range.end == range.start && last->cause == piece.cause &&
        last->in_mmap == piece.in_mmap && last->in_dwfl == piece.in_dwfl &&
        last->occupant == piece.occupant &&
        (piece.cause != Cause::kSharedPage || own_mapping_at(last->range.start) == own);
    if (continues) {
      last->range.end = range.end;
    } else {
      result_.differences.push_back(std::move(piece));
    }
  }

  void name_sections(Difference& difference) const {
    const AddressRange& range = difference.range;
    const uint64_t address = range.start.value - result_.bias;
    const ModuleMapping* copy =
        difference.cause == Cause::kSharedPage ? own_mapping_at(range.start) : nullptr;
    const LoadedSection* before = nullptr;
    for (const LoadedSection& section : layout_.sections) {
      const bool lies_there =
          copy == nullptr
              ? overlap(address, range.bytes(), section.address.value, section.bytes)
              : section.is_in_file && overlap(copy->mapping.offset_at(range.start).value,
                                              range.bytes(), section.offset.value, section.bytes);
      if (lies_there) difference.sections.push_back(section.name);
      if (section.address.value < address && (!before || section.address > before->address)) {
        before = &section;
      }
    }
    if (difference.sections.empty() && copy == nullptr && before != nullptr) {
      difference.follows = before->name;
    }
  }

  const ElfLayout& layout_;
  std::span<const Mapping> address_space_;
  std::vector<PlacedSegment> segments_;
  LoadExplanation result_;
};

}  // namespace

LoadExplanation explain_load(const ElfLayout& layout, const Load& load,
                             std::span<const Mapping> address_space) {
  return Explainer(layout, load, address_space).explain();
}

}  // namespace alloctrace::symbolizer

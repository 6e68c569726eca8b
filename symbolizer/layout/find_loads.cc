#include "symbolizer/layout/find_loads.h"

#include <elf.h>

#include <algorithm>
#include <map>
#include <set>

namespace alloctrace::symbolizer {
namespace {

// A mapping that starts where a segment would put that part of the file, given some bias.
struct Match {
  const Mapping* mapping;
  const Segment* segment;
};

using Claimed = std::set<const Mapping*>;

// A file page can belong to several segments, so one mapping may suggest several biases.
std::map<uint64_t, std::vector<Match>> matches_by_bias(const ElfLayout& layout,
                                                       std::span<const Mapping* const> mappings) {
  std::map<uint64_t, std::vector<Match>> matches;
  for (const Mapping* mapping : mappings) {
    if (mapping->permissions.starts_with("---") || mapping->permissions.ends_with('s')) continue;
    for (const Segment& segment : layout.segments) {
      const uint64_t offset = mapping->offset.value;
      if (offset < round_down_to_page(segment.offset.value) ||
          offset >= round_up_to_page(segment.offset.value + segment.file_bytes) ||
          ((segment.flags & PF_X) != 0 && mapping->permissions.find('x') == std::string::npos)) {
        continue;
      }
      const uint64_t bias =
          mapping->range.start.value - (segment.address.value + offset - segment.offset.value);
      if (bias == 0 || !layout.is_fixed) matches[bias].push_back({mapping, &segment});
    }
  }
  return matches;
}

// How many segments bear a bias out; 0 if a plain mapping of the file would do as well.
size_t support(const ElfLayout& layout, const std::vector<Match>& matches, const Claimed& claimed) {
  std::set<const Segment*> segments;
  bool has_code = false;
  for (const auto& [mapping, segment] : matches) {
    if (claimed.contains(mapping)) continue;
    segments.insert(segment);
    has_code = has_code || (segment->flags & PF_X) != 0;
  }
  const bool is_enough = segments.size() >= std::min<size_t>(2, layout.segments.size());
  return has_code || is_enough ? segments.size() : 0;
}

AddressRange span_of(const ElfLayout& layout, uint64_t bias) {
  AddressRange span = PlacedSegment(layout.segments.front(), bias).pages;
  for (const Segment& segment : layout.segments) {
    const AddressRange pages = PlacedSegment(segment, bias).pages;
    span = {std::min(span.start, pages.start), std::max(span.end, pages.end)};
  }
  return span;
}

}  // namespace

PlacedSegment::PlacedSegment(const Segment& segment, uint64_t bias)
    : offset(segment.offset),
      memory{{bias + segment.address.value}, {bias + segment.address.value + segment.memory_bytes}},
      file_end(memory.start + segment.file_bytes),
      pages{{round_down_to_page(memory.start.value)}, {round_up_to_page(memory.end.value)}},
      file_pages{pages.start, {round_up_to_page(file_end.value)}} {}

std::vector<Load> find_loads(const ElfLayout& layout, std::span<const Mapping* const> mappings) {
  const auto matches = matches_by_bias(layout, mappings);
  Claimed claimed;
  std::multimap<size_t, uint64_t, std::greater<>> best_first;
  for (const auto& [bias, found] : matches) {
    best_first.emplace(support(layout, found, claimed), bias);
  }

  std::vector<Load> loads;
  for (const auto& [ignored, bias] : best_first) {
    const std::vector<Match>& found = matches.at(bias);
    if (support(layout, found, claimed) == 0) continue;
    // A piece of a load that is already known fits other biases too, by chance.
    if (std::ranges::any_of(found, [&](const Match& m) { return claimed.contains(m.mapping); })) {
      continue;
    }
    Load& load = loads.emplace_back(Load{.bias = bias});
    for (const Match& match : found) {
      if (claimed.insert(match.mapping).second) load.mappings.push_back(match.mapping);
    }
  }

  // What else of the file lies within a load is its reserved gaps, or something to be explained.
  for (Load& load : loads) {
    const AddressRange span = span_of(layout, load.bias);
    auto next = std::ranges::partition_point(
        mappings, [&](const Mapping* mapping) { return mapping->range.start < span.start; });
    for (; next != mappings.end() && span.contains((*next)->range.start); ++next) {
      if (claimed.insert(*next).second) load.mappings.push_back(*next);
    }
    std::ranges::sort(load.mappings, {}, [](const Mapping* m) { return m->range.start.value; });
  }
  return loads;
}

}  // namespace alloctrace::symbolizer

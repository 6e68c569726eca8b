#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/addresses.h"

namespace alloctrace::symbolizer::names {

// ELF addresses of code, as the plain numbers that libdw deals in.
using PcRange = Range<uint64_t>;

// Finds the ranges that hold an address, among ranges that may nest and overlap, in time that
// grows with the depth of the nesting and not with their number.
class RangeIndex {
 public:
  void add(PcRange range, size_t value) {
    if (!range.empty()) entries_.push_back({range, static_cast<uint32_t>(value), kNone});
  }

  // Call once, between the last add() and the first visit().
  void seal() {
    std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) {
      return a.range.start != b.range.start ? a.range.start < b.range.start
                                            : a.range.end > b.range.end;
    });
    for (uint32_t i = 1; i < entries_.size(); ++i) {
      uint32_t open = i - 1;
      while (open != kNone && entries_[open].range.end <= entries_[i].range.start) {
        open = entries_[open].enclosing;
      }
      entries_[i].enclosing = open;
    }
    entries_.shrink_to_fit();
  }

  // Calls `visitor(value)` for each range that holds `address`, latest beginning first.
  template <class Visitor>
  void visit(uint64_t address, Visitor visitor) const {
    const auto after = std::partition_point(
        entries_.begin(), entries_.end(), [&](const Entry& e) { return e.range.start <= address; });
    if (after == entries_.begin()) return;
    for (auto i = static_cast<uint32_t>(after - entries_.begin() - 1); i != kNone;
         i = entries_[i].enclosing) {
      if (address < entries_[i].range.end) visitor(entries_[i].value);
    }
  }

  bool empty() const { return entries_.empty(); }

  std::optional<uint32_t> lowest_value(uint64_t address) const {
    uint32_t lowest = kNone;
    visit(address, [&](uint32_t value) { lowest = std::min(lowest, value); });
    return lowest == kNone ? std::nullopt : std::optional(lowest);
  }

  bool contains(uint64_t address) const { return lowest_value(address).has_value(); }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Entry {
    PcRange range;
    uint32_t value;
    uint32_t enclosing;  // the latest earlier entry that is still open where this one begins
  };
  std::vector<Entry> entries_;
};

}  // namespace alloctrace::symbolizer::names

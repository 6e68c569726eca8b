#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <vector>

#include "base/arch.h"

namespace alloctrace {

// A position in one of three spaces that are easily confused, so they do not convert.
template <class Space>
struct Position {
  uint64_t value = 0;

  friend bool operator==(Position, Position) = default;
  friend auto operator<=>(Position a, Position b) { return a.value <=> b.value; }
  friend Position operator+(Position a, uint64_t bytes) { return {a.value + bytes}; }
  friend uint64_t operator-(Position a, Position b) { return a.value - b.value; }
};

using RuntimeAddress = Position<struct RuntimeSpace>;  // in a process
using FileOffset = Position<struct FileSpace>;         // from the start of a file
using ElfAddress = Position<struct ElfSpace>;          // as symbols and DWARF give it

// [start, end) in one space. `Address` is a Position, or a plain number where any may turn up.
template <class Address>
struct Range {
  Address start{};
  Address end{};

  uint64_t bytes() const { return end - start; }
  bool empty() const { return end <= start; }
  bool contains(Address address) const { return start <= address && address < end; }

  // Of no bytes if they do not overlap.
  Range intersection(Range other) const {
    const Address first = std::max(start, other.start);
    return {first, std::max(first, std::min(end, other.end))};
  }

  friend bool operator==(Range, Range) = default;
};

using AddressRange = Range<RuntimeAddress>;
using ElfRange = Range<ElfAddress>;

// For ranges that come in order: one that adjoins the last is merged into it.
template <class Address>
void append_range(std::vector<Range<Address>>& ranges, Range<Address> next) {
  if (!ranges.empty() && ranges.back().end == next.start) {
    ranges.back().end = next.end;
  } else {
    ranges.push_back(next);
  }
}

constexpr uint64_t round_down_to_page(uint64_t value) { return value & ~(kPageBytes - 1); }
constexpr uint64_t round_up_to_page(uint64_t value) {
  return round_down_to_page(value + kPageBytes - 1);
}

}  // namespace alloctrace

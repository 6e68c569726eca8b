#pragma once

#include <compare>
#include <cstdint>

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

inline constexpr uint64_t kPageBytes = 4096;

constexpr uint64_t round_down_to_page(uint64_t value) { return value & ~(kPageBytes - 1); }
constexpr uint64_t round_up_to_page(uint64_t value) {
  return round_down_to_page(value + kPageBytes - 1);
}

}  // namespace alloctrace

// The limits of `alloctrace check`, as users type them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"

namespace alloctrace::check {

struct GrowthLimit {
  // Only one of these is not zero.
  uint64_t bytes = 0;
  uint64_t parts_per_million = 0;

  __uint128_t allowed_over(__uint128_t base_bytes) const {
    return bytes + base_bytes * parts_per_million / 1'000'000;
  }
};

struct Limits {
  std::optional<uint64_t> peak_bytes;
  std::optional<uint64_t> leaked_bytes;
  std::optional<uint64_t> allocations;
  std::optional<GrowthLimit> growth;  // of the peak and of the leaks, against a base
  std::optional<uint64_t> errors;

  bool is_empty() const {
    return !peak_bytes && !leaked_bytes && !allocations && !growth && !errors;
  }
};

// "5%", "2.5 %", or a size.
Result<GrowthLimit> parse_growth(std::string_view text);

// "0", "250000", "250,000", "250k", "2M". The suffixes are powers of 1,000.
Result<uint64_t> parse_count(std::string_view text);

}  // namespace alloctrace::check

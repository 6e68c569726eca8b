#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"

namespace alloctrace::symbolizer::names {

inline constexpr uint64_t kMaxPerfMapBytes = uint64_t{1} << 30;

struct PerfMapNames {
  std::vector<std::shared_ptr<const std::string>> names;  // for each address; null for none
  bool has_entries = false;
  bool was_cut = false;  // only the last kMaxPerfMapBytes were read
};

// Reads lines of "START SIZE NAME", in one pass that keeps only the names of `addresses`, which
// ascend. A runtime reuses addresses, so a later line wins. Other lines are skipped.
Result<PerfMapNames> read_perf_map(int fd, std::span<const uint64_t> addresses);

}  // namespace alloctrace::symbolizer::names

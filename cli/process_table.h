// The table of watched processes that `ps` and `top` show.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "proto/api.pb.h"

namespace alloctrace::cli {

enum class ProcessOrder { kRss, kHeap, kGrowth, kOverhead, kName, kPid };
inline constexpr std::array<std::string_view, 6> kProcessOrderNames{
    "RSS", "live heap", "growth", "overhead", "name", "PID"};

// Figures descend, and names and PIDs ascend. A stale heap figure counts as none.
void sort_processes(proto::ProcessList& list, ProcessOrder order);

struct ProcessTable {
  std::string heading;
  std::vector<std::string> rows;     // one for each process
  std::vector<std::string> reasons;  // with `numbers_reasons`: a row's [N] is reasons[N - 1]
};

// It fits `columns` if that is 100 or more.
ProcessTable lay_out(const proto::ProcessList& list, size_t columns, bool numbers_reasons);

}  // namespace alloctrace::cli

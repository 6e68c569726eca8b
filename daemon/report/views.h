#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/report/report.h"

namespace alloctrace::report {

// Wide enough for any sum over a valid recording.
using Sum = __uint128_t;

// What one view holds. In the spacetime view both sums are multiplied by nanoseconds.
struct Figures {
  Sum bytes = 0;
  Sum count = 0;
  double variance = 0;  // of `bytes`, where sampling gives one

  Sum in(Unit unit) const { return unit == Unit::kBytes ? bytes : count; }
  bool empty() const { return bytes == 0 && count == 0; }
  Figures& operator+=(const Figures& other) {
    bytes += other.bytes;
    count += other.count;
    variance += other.variance;
    return *this;
  }
};

struct ViewInfo {
  View view;
  std::string_view name;
  std::string_view counted;  // what its count counts
};

// In the order of the enumeration.
inline constexpr std::array<ViewInfo, 7> kViews{{{View::kLive, "live", "block"},
                                                 {View::kPeak, "peak", "block"},
                                                 {View::kAllocated, "allocated", "block"},
                                                 {View::kTemporary, "temporary", "block"},
                                                 {View::kSpacetime, "spacetime", "block"},
                                                 {View::kMapped, "mapped", "range"},
                                                 {View::kFailed, "failed", "request"}}};

inline const ViewInfo& info(View view) { return kViews.at(static_cast<size_t>(view)); }

using Processes = std::vector<const proto::Process*>;

// Every image of `pid`, or every process. An unknown PID is an error that lists those present.
Result<Processes> select_processes(const proto::Recording& recording, std::optional<uint32_t> pid);

Figures figures_of(const proto::Process& process, const proto::Usage& usage, View view);
Figures total_of(const proto::Process& process, View view);
Figures total_of(const Processes& processes, View view);

// `value` times ten to the `exponent`, exactly.
std::string decimal(Sum value, int exponent = 0);

}  // namespace alloctrace::report

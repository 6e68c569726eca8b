#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "report/table/table.h"

// Totals that are split into parts: a process's RSS, and a scanned heap.
namespace alloctrace::report {

// Where one process's memory was at its end.
struct MemoryBreakdown {
  Figures explained;  // the resident view
  Sum reserved = 0;   // the mapped view

  struct Rss {
    Sum total = 0;
    Sum file = 0;
    Sum unexplained = 0;  // 0 when the estimate of `explained` is above the anonymous part
  };
  std::optional<Rss> rss;  // absent when /proc could not be read

  std::optional<Sum> live;    // absent without heap figures
  std::optional<Change> gap;  // explained less live; absent also when they are stale
};
MemoryBreakdown breakdown_of(const proto::Recording& recording, const proto::Process& process);

struct LeakClass {
  std::string_view key;
  std::string_view name;
};
inline constexpr std::array<LeakClass, 5> kLeakClasses{{{"definitely_lost", "definitely lost"},
                                                        {"indirectly_lost", "indirectly lost"},
                                                        {"possibly_lost", "possibly lost"},
                                                        {"still_reachable", "still reachable"},
                                                        {"suppressed", "suppressed"}}};
enum LeakIndex : size_t {
  kDefinitelyLost,
  kIndirectlyLost,
  kPossiblyLost,
  kReachable,
  kSuppressed
};

using LeakBreakdown = std::array<Figures, kLeakClasses.size()>;
LeakBreakdown leaks_of(const Processes& processes);

// The parts of a row of the live or the lost view. Nothing without a scan, or in other views.
std::optional<LeakBreakdown> leaks_of(const Table& table, const Row& row);

}  // namespace alloctrace::report

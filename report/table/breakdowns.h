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

// A process's RSS at its end, in parts that add up to it.
struct RssParts {
  enum Index : size_t {
    kLive,       // what the live heap has in RAM
    kOverhead,   // the allocator's headers and rounding
    kFree,       // that the allocator keeps
    kPinned,     // the pinned view's total
    kAllocator,  // the three above together, where they cannot be told apart
    kStacks,
    kOtherMappings,
    kOlder,  // from before the window or the fork
    kFile,
    kUnknown,
    kCount
  };

  Sum operator[](Index index) const { return parts.at(index).value_or(0); }
  Sum gap() const { return rss - (*this)[kLive]; }

  Sum rss = 0;
  Sum live_heap = 0;                             // in RAM or not
  std::array<std::optional<Sum>, kCount> parts;  // absent where the recording cannot tell
};

struct RssPartInfo {
  std::string_view key;
  std::string_view name;
  bool is_estimate;
};
inline constexpr std::array<RssPartInfo, RssParts::kCount> kRssParts{
    {{"live", "live blocks", true},
     {"overhead", "allocator overhead", true},
     {"free", "free memory that the allocator keeps", true},
     {"pinned", "pinned by a few live blocks", true},
     {"allocator", "the allocator's overhead, free memory and pinned pages", true},
     {"stacks", "stacks", true},
     {"other_mappings", "other mappings", true},
     {"older", "from before tracing began, or inherited", true},
     {"file", "file-backed or shared", false},
     {"unknown", "not attributed", true}}};

// Nothing without an RSS or current heap figures, after an exec, or from an older release.
std::optional<RssParts> rss_parts_of(const proto::Process& process);

// For processes of which none has_heap_pages(): the cause, and what to do.
std::string why_no_pinned_view(const proto::Recording& recording, const Processes& processes);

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

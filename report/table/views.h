#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "report/report.h"

namespace alloctrace::report {

// Wide enough for any sum over a valid recording.
using Sum = __uint128_t;
using Change = __int128_t;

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
  bool of_heap;              // it needs probes on the allocator
};

// Those that rank stacks, in the order of the enumeration.
inline constexpr std::array<ViewInfo, 11> kViews{{{View::kLive, "live", "block", true},
                                                  {View::kPeak, "peak", "block", true},
                                                  {View::kAllocated, "allocated", "block", true},
                                                  {View::kTemporary, "temporary", "block", true},
                                                  {View::kSpacetime, "spacetime", "block", true},
                                                  {View::kMapped, "mapped", "range", false},
                                                  {View::kFailed, "failed", "request", false},
                                                  {View::kResident, "resident", "page", false},
                                                  {View::kGrowth, "growth", "page", false},
                                                  {View::kLost, "lost", "block", true},
                                                  {View::kPinned, "pinned", "block", true}}};

inline constexpr std::string_view kErrorsView = "errors";

inline const ViewInfo& info(View view) { return kViews.at(static_cast<size_t>(view)); }

inline constexpr std::array<std::string_view, 7> kGroupingNames{
    "stack", "function", "line", "module", "thread", "size", "age"};

// Whether it sums blocks by something that their stacks do not tell.
inline bool is_by_block(Grouping grouping) { return grouping >= Grouping::kThread; }

using Processes = std::vector<const proto::Process*>;

// Every image of `pid`, or every process. An unknown PID is an error that lists those present.
Result<Processes> select_processes(const proto::Recording& recording,
                                   const ProcessSelection& selection);

Processes those_that(Processes processes, const auto& matches) {
  std::erase_if(processes, [&](const proto::Process* one) { return !std::invoke(matches, *one); });
  return processes;
}

inline bool has_several_pids(const Processes& processes) {
  return std::ranges::any_of(processes,
                             [&](auto* one) { return one->pid() != processes[0]->pid(); });
}

inline size_t count_pids(const Processes& processes) {
  std::set<uint32_t> pids;
  for (const proto::Process* process : processes) pids.insert(process->pid());
  return pids.size();
}

// Then what they had at their ends was never there all at once.
inline bool end_at_different_times(const Processes& processes) {
  return has_several_pids(processes) && std::ranges::any_of(processes, [](auto* one) {
           return one->fate() != proto::Process::FATE_RUNNING &&
                  one->fate() != proto::Process::FATE_REPLACED;
         });
}

// Whether the view names who first touched memory, rather than who asked for it.
inline bool is_of_first_touch(View view) {
  return view == View::kResident || view == View::kGrowth;
}

// The last program that `pid` ran, or null if it is not among these.
const proto::Process* last_image(const Processes& processes, uint32_t pid);

// Whether the recording holds the view at all. If so, it may still be empty.
bool has_view(const proto::Recording& recording, const Processes& processes, View view);

bool was_scanned(const proto::Process& process);  // for leaks

// Whether it is known how its live blocks lay in pages, which the pinned view needs.
inline bool has_heap_pages(const proto::Process& process) {
  return process.has_heap_pages() && process.heap_pages().problem().empty();
}

// Whether the agent's probes were attached after the process had started.
bool heap_began_late(const proto::Process& process);

// The coarsest sampling of the heap, or 0 when every call was recorded.
uint64_t heap_sample_bytes(const proto::Recording& recording, const Processes& processes);

// Whether it was made without BPF, and so knows nothing of mappings and pages.
bool lacks_bpf(const proto::Recording& recording);

// Whether the agent never had probes on the process's allocator.
bool lacks_heap(const proto::Process& process);

// How long before the process's end its heap figures stopped. Nothing when they are current.
std::optional<uint64_t> heap_age_ns(const proto::Process& process);

// Those whose figures are summed. Stale heap figures are never added to current ones.
Processes summed_in(const Processes& processes, View view);

// The greatest age among the figures that are summed. Nothing when they are current.
std::optional<uint64_t> age_ns(const Processes& processes, View view);

// Times as readers are shown them. The agent counts from its own start, which may be weeks before
// it met these processes.
class WindowClock {
 public:
  WindowClock(const proto::Recording& recording, const Processes& processes);

  uint64_t start_ns() const { return start_ns_; }
  uint64_t operator()(uint64_t time_ns) const { return time_ns - std::min(time_ns, start_ns_); }

 private:
  uint64_t start_ns_ = 0;
};

// Growth compares two moments: these give what is resident now, and figures_before_growth() what
// was when the growth began.
Figures figures_of(const proto::Process& process, const proto::Usage& usage, View view);
Figures total_of(const proto::Process& process, View view);
Figures total_of(const Processes& processes, View view);
bool is_empty(const Processes& processes, View view);

// Every view's total_of(), in the order of the enumeration, from one pass.
using Totals = std::array<Figures, kViews.size()>;
Totals totals_of(const Processes& processes);

Figures figures_before_growth(const proto::Process& process, const proto::Usage& usage);
Figures total_before_growth(const Processes& processes);
Change grown_bytes(const Processes& processes);

// The variance of so many bytes of the resident view.
double resident_variance(const proto::Recording& recording, Sum bytes);

inline Sum magnitude(Change change) { return static_cast<Sum>(change < 0 ? -change : change); }

// `value` times ten to the `exponent`, exactly.
std::string decimal(Sum value, int exponent = 0);
std::string signed_decimal(Change value, int exponent = 0);

}  // namespace alloctrace::report

#include "report/finding/empty_view.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/addresses.h"
#include "report/phrases.h"
#include "report/table/breakdowns.h"
#include "report/table/coverage.h"

namespace alloctrace::report {
namespace {

using proto::Process;

std::string nothing_lost_text(const Table& table) {
  const LeakBreakdown breakdown = leaks_of(table.processes);
  const auto figures = [&](size_t index) {
    return format_figures(breakdown.at(index), View::kLive, Unit::kBytes);
  };
  if (!breakdown[kPossiblyLost].empty()) {
    return fmt::format("Nothing is definitely lost, but only interior pointers lead to {}.",
                       figures(kPossiblyLost));
  }
  if (!breakdown[kSuppressed].empty()) return "Nothing is lost, apart from what was suppressed.";
  if (breakdown[kReachable].empty()) return "Nothing is lost: every block was freed.";
  return fmt::format("Nothing is lost: the heap, {}, is all still reachable.", figures(kReachable));
}

std::string why_heap_is_empty(const Table& table, const std::string& bound) {
  if (!has_view(table.recording, table.processes, table.view))
    return "The agent has had no probes on the allocator.";
  if (!follows_a_heap(table.processes)) return "No allocator was followed, so the heap is unknown.";
  const bool sampled =
      !bound.empty() || std::ranges::any_of(table.processes, &Process::has_sampler);
  if (is_empty(table.processes, View::kAllocated)) {
    return sampled ? fmt::format("No heap allocation was sampled in the window{}.", bound)
                   : "No heap allocation was seen in the window.";
  }
  if (table.view == View::kTemporary)
    return fmt::format("No block was seen to be freed that soon{}.", bound);
  if (table.view != View::kLive) return fmt::format("No block was seen to be held{}.", bound);
  return sampled ? fmt::format("Every sampled block was freed, or went with an exec{}.", bound)
                 : "Every block allocated in the window was freed, or went with an exec.";
}

// It would otherwise read as if the process held nothing.
std::string older_memory_text(const Table& table) {
  const Sum older = coverage_of(table).earlier_anonymous_bytes;
  if (older == 0 || table.view == View::kFailed || !table.left_out.empty()) return "";
  return fmt::format("{} was in RAM before the window, and no stack is known for it. ",
                     format_size(older, View::kResident));
}

std::string why_empty(const Table& table) {
  if (!table.left_out.empty()) return "No stack passes the filters.";
  std::string bound;
  if (const auto bytes = bound_without_samples(table.recording, table.processes, table.view)) {
    bound = fmt::format(", so the {} view has less than {}", info(table.view).name,
                        format_size(*bytes, table.view));
  }
  switch (table.view) {
    case View::kFailed: return "No request was refused.";
    case View::kResident:
      return fmt::format("No sampled page that was touched in the window is in RAM{}.", bound);
    case View::kGrowth: return "No stack has been seen to grow or shrink yet.";
    case View::kMapped: return "No mapping that was made in the window is still held.";
    case View::kPinned: return "No live block is known to keep a mostly empty page.";
    default: return why_heap_is_empty(table, bound);
  }
}

}  // namespace

std::optional<Sum> bound_without_samples(const proto::Recording& recording,
                                         const Processes& processes, View view) {
  constexpr Sum kIntervals = 3;  // go without a sample one time in twenty
  Sum interval = 0;
  if (view == View::kResident && recording.resident_sample_pages() > 1) {
    interval = Sum{recording.resident_sample_pages()} * kPageBytes;
  } else if (info(view).of_heap && view != View::kSpacetime && follows_a_heap(processes)) {
    interval = heap_sample_bytes(recording, processes);
  }
  return interval != 0 ? std::optional(kIntervals * interval) : std::nullopt;
}

bool follows_a_heap(const Processes& processes) {
  return std::ranges::any_of(processes, [](const Process* process) {
    return process->has_heap_window()
               ? !lacks_heap(*process)
               : std::ranges::any_of(process->allocators(), &proto::Allocator::covered);
  });
}

std::string explain_empty(const Table& table) {
  if (table.view == View::kLost && table.left_out.empty()) return nothing_lost_text(table);
  const std::string older = older_memory_text(table);
  std::string why = older + why_empty(table);
  std::vector<std::string> others;
  for (const View view :
       {View::kPeak, View::kAllocated, View::kResident, View::kMapped, View::kFailed}) {
    if (others.size() < 2 && view != table.view && !is_empty(table.processes, view)) {
      others.push_back(fmt::format("--view {}", info(view).name));
    }
  }
  if (!others.empty()) return fmt::format("{} Try {}.", why, fmt::join(others, " or "));
  if (!older.empty() && table.recording.origin() == proto::Recording::ORIGIN_AGENT)
    return why + " Restart it while the agent runs, or trace it with `alloctrace run`.";
  if (table.recording.origin() != proto::Recording::ORIGIN_CAPTURE) return why;
  return why + " Capture for longer, or while the process is busy.";
}

}  // namespace alloctrace::report

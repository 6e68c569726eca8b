#include "report/table/opening_view.h"

#include <algorithm>

#include "proto/outside_heap.h"
#include "report/table/outside_heap.h"

namespace alloctrace::report {
namespace {

using proto::Process;

// The live heap is the answer unless another figure is so many times as large.
constexpr Sum kPeakAboveLeftovers = 4;
constexpr Sum kPagesAboveHeap = 2;

Sum bytes_in(const Processes& processes, View view) { return total_of(processes, view).bytes; }

bool left_only_leftovers(const Processes& processes) {
  const bool has_finished = std::ranges::none_of(processes, [](const Process* process) {
    return process->fate() == Process::FATE_RUNNING || process->fate() == Process::FATE_KILLED;
  });
  return has_finished &&
         bytes_in(processes, View::kPeak) > kPeakAboveLeftovers * bytes_in(processes, View::kLive);
}

// Of a dump or a death. The heap's figures name who holds memory, and pages only who first touched
// it. A heap that was first watched late can still explain the growth.
View view_of_holders(const proto::Recording& recording, const Processes& processes,
                     bool may_show_growth) {
  const bool is_rising = std::ranges::any_of(processes, [](const Process* process) {
    return process->growth().rising() && process->fate() == Process::FATE_RUNNING;
  });
  const Change grown = is_rising && !recording.has_postmortem() ? grown_bytes(processes) : 0;
  const Sum in_question = grown > 0 ? magnitude(grown) : bytes_in(processes, View::kResident);
  const Sum live = age_ns(processes, View::kLive) ? 0 : bytes_in(processes, View::kLive);
  if (live > 0 && kPagesAboveHeap * live >= in_question) return View::kLive;
  return grown > 0 && may_show_growth ? View::kGrowth : view_of_pages(recording, processes);
}

// As in a runtime with a heap of its own.
bool is_mostly_outside(const Processes& processes, View of_heap) {
  const Sum enough = kPagesAboveHeap * bytes_in(processes, of_heap);
  return bytes_in(processes, View::kResident) > enough &&
         std::ranges::any_of(find_outside_heap(processes), [&](const OutsidePart& part) {
           return part.needs_warning() && part.bytes > enough;
         });
}

}  // namespace

View view_of_pages(const proto::Recording& recording, const Processes& processes) {
  const bool has_pages =
      has_view(recording, processes, View::kResident) && !is_empty(processes, View::kResident);
  return has_pages ? View::kResident : View::kMapped;
}

View opening_view(const proto::Recording& recording, const Processes& processes, const Base* base) {
  const auto offers = [&](View view) {
    return has_view(recording, processes, view) &&
           (base == nullptr || has_view(base->recording, base->processes, view));
  };
  if (offers(View::kLost)) return View::kLost;
  const bool by_agent = recording.origin() == proto::Recording::ORIGIN_AGENT;
  if (offers(View::kMapped) && (by_agent || recording.has_postmortem())) {
    const View view = view_of_holders(recording, processes, base == nullptr);
    return offers(view) ? view : view_of_pages(recording, processes);
  }

  const bool shows_peak =
      left_only_leftovers(processes) && (base == nullptr || left_only_leftovers(base->processes));
  const View of_heap = shows_peak ? View::kPeak : View::kLive;
  const Sum pinned = offers(View::kPinned) ? bytes_in(processes, View::kPinned) : 0;
  if (pinned >= proto::kLeastMissingBytes &&
      pinned > kPagesAboveHeap * bytes_in(processes, of_heap)) {
    return View::kPinned;
  }
  if (!offers(View::kMapped)) return of_heap;
  if (offers(View::kResident) && is_mostly_outside(processes, of_heap)) return View::kResident;
  if (!is_empty(processes, View::kAllocated) || !is_empty(processes, View::kLive)) return of_heap;
  const bool covered = std::ranges::any_of(processes, [](const Process* process) {
    return std::ranges::any_of(process->allocators(), &proto::Allocator::covered);
  });
  return covered && is_empty(processes, View::kMapped) ? View::kLive
                                                       : view_of_pages(recording, processes);
}

}  // namespace alloctrace::report

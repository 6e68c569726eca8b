#include "report/table/opening_view.h"

#include <algorithm>

#include "proto/outside_heap.h"
#include "report/table/heap_growth.h"
#include "report/table/outside_heap.h"
#include "report/table/rss_gap.h"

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

// The live view shows what grows only if nothing that stands still is larger.
bool holder_leads_live_view(const Process& rising, const Processes& processes) {
  const proto::Usage* holder = find_growing_holder(rising);
  if (holder == nullptr) return false;
  return std::ranges::all_of(processes, [&](const Process* process) {
    if (process != &rising && process->growth().rising()) return true;
    return std::ranges::all_of(process->usage(), [&](const proto::Usage& usage) {
      return usage.live().bytes() <= holder->live().bytes();
    });
  });
}

// The heap's figures name who holds memory, and pages only who first touched it.
View view_of_dump(const proto::Recording& recording, const Processes& processes, bool has_base) {
  const Process* rising = recording.has_postmortem() ? nullptr : fastest_rising(processes);
  if (rising != nullptr && !has_base && grown_bytes({rising}) > 0)
    return holder_leads_live_view(*rising, processes) ? View::kLive : View::kGrowth;
  const Sum live = age_ns(processes, View::kLive) ? 0 : bytes_in(processes, View::kLive);
  const bool heap_explains =
      live > 0 && kPagesAboveHeap * live >= bytes_in(processes, View::kResident);
  return heap_explains ? View::kLive : view_of_pages(recording, processes);
}

// As in a runtime with a heap of its own, or in threads' stacks. Of a death, any large rest counts
// that is not the allocator's.
bool is_mostly_outside(const proto::Recording& recording, const Processes& processes,
                       Sum heap_bytes) {
  const Sum resident = bytes_in(processes, View::kResident);
  if (resident <= kPagesAboveHeap * heap_bytes) return false;
  const std::optional<RssGap> gap = find_rss_gap(processes);
  if (gap && gap->largest == RssParts::kStacks) return true;
  if (recording.has_postmortem() && !gap &&
      resident >= std::min<Sum>(proto::kLeastMissingBytes, bytes_in(processes, View::kPeak))) {
    return true;
  }
  return std::ranges::any_of(find_outside_heap(processes), [&](const OutsidePart& part) {
    return part.needs_warning() && !part.was_given_back() &&
           part.bytes > kPagesAboveHeap * heap_bytes;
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
  if (recording.origin() == proto::Recording::ORIGIN_AGENT) {
    const View view = view_of_dump(recording, processes, base != nullptr);
    return offers(view) ? view : view_of_pages(recording, processes);
  }

  const bool shows_peak =
      left_only_leftovers(processes) && (base == nullptr || left_only_leftovers(base->processes));
  const View of_heap = shows_peak ? View::kPeak : View::kLive;
  const Sum heap_bytes = bytes_in(processes, of_heap);
  const std::optional<RssGap> gap = find_rss_gap(processes, kPagesAboveHeap * heap_bytes);
  if (gap && gap->is_from_pinning() && offers(View::kPinned)) return View::kPinned;
  if (!offers(View::kMapped)) return of_heap;
  if (offers(View::kResident) && is_mostly_outside(recording, processes, heap_bytes))
    return View::kResident;
  if (!is_empty(processes, View::kAllocated) || !is_empty(processes, View::kLive)) return of_heap;
  const bool covered = std::ranges::any_of(processes, [](const Process* process) {
    return std::ranges::any_of(process->allocators(), &proto::Allocator::covered);
  });
  return covered && is_empty(processes, View::kMapped) ? View::kLive
                                                       : view_of_pages(recording, processes);
}

}  // namespace alloctrace::report

#include "report/table/rss_gap.h"

#include <algorithm>

#include "proto/outside_heap.h"
#include "report/table/outside_heap.h"

namespace alloctrace::report {

std::optional<RssGap> find_rss_gap(const Processes& processes, Sum least_bytes) {
  least_bytes = std::max<Sum>(least_bytes, proto::kLeastMissingBytes);
  std::optional<RssGap> widest;
  for (const proto::Process* process : processes) {
    // The parts take two walks through its stacks.
    if (std::max(process->end_anonymous_bytes(),
                 process->resident_parts().polled_anonymous_bytes()) <= least_bytes)
      continue;
    const std::optional<RssParts> split = rss_parts_of(*process);
    if (!split) continue;
    // Without BPF, the allocator's free memory is unplaced too.
    const bool has_other_heap = std::ranges::any_of(find_outside_heap({process}), [](auto& part) {
      return part.is_missed_heap() && part.kind != OutsideKind::kUnplaced;
    });
    RssGap gap{process, *split};
    for (const auto part : {RssParts::kOverhead, RssParts::kFree, RssParts::kPinned,
                            RssParts::kAllocator, RssParts::kStacks, RssParts::kUnknown}) {
      if (part == RssParts::kUnknown && has_other_heap) continue;
      gap.bytes += gap.split[part];
      if (gap.split[part] > gap.split[gap.largest]) gap.largest = part;
    }
    if (gap.bytes > least_bytes && gap.bytes > split->rss / 2 &&
        (!widest || gap.bytes > widest->bytes)) {
      widest = gap;
    }
  }
  return widest;
}

}  // namespace alloctrace::report

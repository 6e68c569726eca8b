#pragma once

#include <algorithm>
#include <optional>

#include "report/table/breakdowns.h"

namespace alloctrace::report {

// "RSS grows, and nothing leaks": most of a process's RSS is neither live blocks nor another heap.
struct RssGap {
  // Pinned pages also keep an allocator from giving back the free ones between them.
  bool is_from_pinning() const {
    constexpr Sum kLeastOneIn = 20;
    return split[RssParts::kPinned] > std::max(split.live_heap, bytes / kLeastOneIn);
  }

  const proto::Process* process = nullptr;
  RssParts split;
  Sum bytes = 0;
  RssParts::Index largest = RssParts::kFree;
};

// The widest, if any process has one of more than `least_bytes`.
std::optional<RssGap> find_rss_gap(const Processes& processes, Sum least_bytes = 0);

}  // namespace alloctrace::report

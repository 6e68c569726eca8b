// The moment when some processes together held the most heap.
//
// A recording has each process's own peak with its stacks, and a timeline. The timeline gives the
// heap at the ends of each span and at its highest point, and the area under it. Between those
// readings there is a floor and a ceiling:
//
//      ceiling ........*........       The peak is the highest sum of the floors, with at most one
//                                      process at a highest point. So it claims no more than was
//      floor   *-------+               seen. The highest sum of the ceilings is the most that it
//                      +-------*       can have been.
//            start    max     end
#pragma once

#include <cstdint>
#include <vector>

#include "report/table/views.h"

namespace alloctrace::report {

struct HeapPeak {
  // What one process held at that moment.
  struct Share {
    const proto::Process* process = nullptr;
    Figures figures;
    bool is_own_peak = false;  // then its recorded `peak` figures apply
    // Otherwise these do. Their counts are estimates, and the last may have kUnknownStack.
    std::vector<proto::Usage> usage;
  };
  static constexpr uint32_t kUnknownStack = UINT32_MAX;

  uint64_t time_ns = 0;
  Figures figures;
  Sum at_most_bytes = 0;
  Sum unknown_stack_bytes = 0;  // part of `figures`
  std::vector<Share> shares;    // largest first; none is empty

  // Calls `visit(process, usage)` for each usage whose `peak` is part of this one.
  void for_each_usage(const auto& visit) const {
    for (const Share& share : shares) {
      if (share.is_own_peak) {
        for (const proto::Usage& usage : share.process->usage()) visit(*share.process, usage);
      }
      for (const proto::Usage& usage : share.usage) visit(*share.process, usage);
    }
  }

  Figures share_of(const proto::Process& process) const;
};

HeapPeak find_heap_peak(const Processes& processes);

}  // namespace alloctrace::report

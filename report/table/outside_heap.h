// What a process's memory outside the heap is, in words, and whether a report must begin with it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/table/table.h"

namespace alloctrace::report {

enum class OutsideKind {
  kUnknown,  // it may be an allocator that is not followed
  kRuntimeHeap,
  kThreadStacks,
  kGeneratedCode,
  kStaticData,
  kOlderMappings,
  kUnplaced,
};

struct OutsidePart {
  const proto::Process* process = nullptr;
  const proto::OutsideHeap* recorded = nullptr;
  OutsideKind kind = OutsideKind::kUnknown;
  std::string what;  // a noun phrase
  // At the end for a running process. One that has ended may have given it all back by then, so
  // these are its peaks.
  uint64_t bytes = 0;
  uint64_t anonymous_bytes = 0;
  std::vector<uint32_t> stacks;  // the few that mapped the most, in the process's recording

  bool is_missed_heap() const;  // a real share of its process, in what may be a heap
  bool needs_warning() const;
  bool was_given_back() const;  // most of it, so the resident view lacks it
};

// Largest first.
std::vector<OutsidePart> find_outside_heap(const Processes& processes);

// "V8's heap", if the process's program is a runtime with a heap of its own. Otherwise empty,
// and also if its blocks were counted; the second also if a capture would count them.
std::string_view runtime_heap_of(const proto::Process& process);
std::string_view heap_unseen_by_capture(const proto::Process& process);

// A space and a sentence that names the runtime's own tool for that heap. It may be empty.
std::string tool_for(std::string_view heap, const proto::Process& process);

// The word for JSON.
std::string_view key_of(OutsideKind kind);

// The share of anonymous memory that the heap views do not miss, as in the daemon's metrics.
// Nothing if no process has both heap figures and a known RSS.
std::optional<double> heap_coverage(const Processes& processes);

// The sentences after "N MiB of PROCESS is missing from the heap views". `first_stack` is where the
// part's recording has its stacks in `stacks`.
std::string explain(const OutsidePart& part, const proto::Recording& recording,
                    const DisplayStacks& stacks, uint32_t first_stack);

}  // namespace alloctrace::report

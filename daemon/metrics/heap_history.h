#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "daemon/metrics/metrics_snapshot.h"
#include "daemon/metrics/symbolized_stack_cache.h"

namespace alloctrace::daemon {

struct StackFigures {
  StackRef stack;
  model::Amount allocated;
  model::Amount live;
  uint64_t resident_bytes = 0;
  model::Amount carried;  // the part of `allocated` from before the stack was last left out
};

// All stacks at one moment. It never changes.
struct StackFigureSet {
  struct Process {
    ProcessMetrics facts;  // without its stacks
    std::vector<StackFigures> stacks;
  };
  // All that the processes with these labels have ever allocated, ended processes included.
  struct CumulativeTotals {
    Labels labels;
    std::vector<StackFigures> stacks;
  };

  uint64_t taken_ns = 0;
  uint64_t unix_ns = 0;
  std::vector<Process> processes;
  std::vector<CumulativeTotals> cumulative;
};

// How long a stack that no process has any more is still shown. On a host whose programs keep
// changing, such stacks are most of the history's memory.
class IdlePeriod {
 public:
  // A delta's end must show every stack that was there at any time since its beginning.
  void cover_delta(uint64_t from_ns, uint64_t length_ns) {
    longest_ns_ = std::max(at(from_ns), length_ns + kMinuteNs);
    until_ns_ = std::max(until_ns_, from_ns + length_ns + kMinuteNs);
  }
  uint64_t at(uint64_t now_ns) const { return now_ns < until_ns_ ? longest_ns_ : 5 * kMinuteNs; }

 private:
  static constexpr uint64_t kMinuteNs = uint64_t{60} * 1'000'000'000;

  uint64_t longest_ns_ = 0;
  uint64_t until_ns_ = 0;
};

// A heap tracker's allocation totals restart when its probes are attached again, and vanish with
// its process. Scrapers take differences, so this sums the increase in each snapshot into totals
// that never fall. One thread at a time may use it.
class HeapHistory {
 public:
  // `cache` has all of the snapshot's stacks.
  StackFigureSet add(MetricsSnapshot snapshot, const SymbolizedStackCache& cache,
                     const IdlePeriod& idle);

 private:
  struct Total {
    StackRef stack;
    model::Amount allocated;
    model::Amount read;     // of a process's stack: its total in the last snapshot
    model::Amount carried;  // of a cumulative total
    uint64_t seen_ns = 0;
  };
  using Totals = absl::flat_hash_map<uint64_t, Total>;

  struct ProcessTotals {
    uint64_t tracker_start_ns = 0;
    uint64_t heap_window_ns = 0;
    model::Amount counted;  // the process's total in the last snapshot
    model::Amount not_kept;
    Totals totals;  // by StackMetrics::key
  };

  // Returns how much it has attributed to stacks.
  model::Amount add_process(const ProcessMetrics& process, const SymbolizedStackCache& cache,
                            uint64_t now_ns, uint64_t shown_idle_ns, ProcessTotals& known,
                            std::vector<StackFigures>& out);
  void add_cumulative(const Labels& labels, Totals& by_stack, const StackRef& stack,
                      model::Amount amount, uint64_t now_ns);
  void drop_idle(uint64_t now_ns, uint64_t shown_idle_ns);

  const StackRef not_kept_ = marker_stack("[stack not kept]");
  const StackRef unexplained_ = marker_stack("[older than the agent, or inherited]");
  absl::flat_hash_map<uint32_t, ProcessTotals> processes_;  // by image
  std::map<Labels, Totals> cumulative_;                     // by NamedStack::key
  // The totals of stacks that are no longer shown, should they come back.
  absl::flat_hash_map<uint64_t, model::Amount> dormant_;
};

}  // namespace alloctrace::daemon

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
  // All that an owner's processes have ever allocated, those that have ended too.
  struct CumulativeTotals {
    Owner owner;
    std::vector<StackFigures> stacks;
  };

  uint64_t taken_ns = 0;
  uint64_t unix_ns = 0;
  std::vector<Process> processes;
  std::vector<CumulativeTotals> lineages;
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

// A ledger's allocation totals begin anew with its probes, and go with its process. Scrapers take
// differences, so this adds up what each reading brings, into totals that never fall. One thread
// at a time may use it.
class HeapHistory {
 public:
  // `book` has all of the reading's stacks.
  StackFigureSet add(MetricsSnapshot reading, const SymbolizedStackCache& book,
                     const IdlePeriod& idle);

 private:
  struct Total {
    StackRef stack;
    model::Amount allocated;
    model::Amount read;     // of a process's stack: what its ledger had at the last reading
    model::Amount carried;  // of a lineage's stack
    uint64_t seen_ns = 0;
  };
  using Totals = absl::flat_hash_map<uint64_t, Total>;

  struct ProcessTotals {
    uint64_t ledger_ns = 0;
    uint64_t heap_window_ns = 0;
    model::Amount counted;  // the ledger's total at the last reading
    model::Amount not_kept;
    Totals totals;  // by StackMetrics::key
  };

  // Returns how much it has put down to stacks.
  model::Amount add_process(const ProcessMetrics& process, const SymbolizedStackCache& book,
                            uint64_t now_ns, uint64_t shown_idle_ns, ProcessTotals& known,
                            std::vector<StackFigures>& out);
  void add_to_lineage(const Owner& owner, Totals& lineage, const StackRef& stack,
                      model::Amount amount, uint64_t now_ns);
  void retire_idle(uint64_t now_ns, uint64_t shown_idle_ns);

  const StackRef not_kept_ = marker_stack("[stack not kept]");
  const StackRef unexplained_ = marker_stack("[older than the agent, or inherited]");
  absl::flat_hash_map<uint32_t, ProcessTotals> processes_;  // by image
  std::map<Owner, Totals> lineages_;                        // by NamedStack::key
  // The totals of stacks that are no longer shown, should they come back.
  absl::flat_hash_map<uint64_t, model::Amount> dormant_;
};

}  // namespace alloctrace::daemon

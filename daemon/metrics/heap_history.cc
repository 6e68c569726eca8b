#include "daemon/metrics/heap_history.h"

#include <absl/hash/hash.h>

#include <algorithm>

namespace alloctrace::daemon {
namespace {

using model::Amount;

constexpr size_t kMaxIdleStacks = 50'000;
constexpr size_t kMaxIdleStacksOfProcess = 1000;  // beyond as many as it has now
constexpr size_t kMaxDormantStacks = 200'000;

// What `whole` has beyond `part`, if anything.
Amount excess(Amount whole, Amount part) {
  return {whole.bytes - std::min(whole.bytes, part.bytes),
          whole.count - std::min(whole.count, part.count)};
}

uint64_t dormant_key(const Owner& owner, uint64_t stack) {
  return absl::HashOf(owner.service, owner.process, owner.container, stack);
}

}  // namespace

void HeapHistory::add_to_lineage(const Owner& owner, Totals& lineage, const StackRef& stack,
                                 Amount amount, uint64_t now_ns) {
  const auto [entry, added] = lineage.try_emplace(stack->key);
  Total& total = entry->second;
  if (added) {
    if (auto old = dormant_.extract(dormant_key(owner, stack->key))) {
      total.allocated = total.carried = old.mapped();
    }
  }
  total.stack = stack;
  total.allocated += amount;
  total.seen_ns = now_ns;
}

Amount HeapHistory::add_process(const ProcessMetrics& process, const SymbolizedStackCache& book,
                                uint64_t now_ns, uint64_t shown_idle_ns, ProcessTotals& known,
                                std::vector<StackFigures>& out) {
  const bool new_ledger = std::exchange(known.ledger_ns, process.ledger_ns) != process.ledger_ns;
  const bool new_window =
      std::exchange(known.heap_window_ns, process.heap_window_ns) != process.heap_window_ns;
  if (new_ledger) known.counted = {};
  const Amount counted = excess(process.allocated, std::exchange(known.counted, process.allocated));

  Totals* lineage = process.allocated.count != 0 ? &lineages_[process.owner] : nullptr;
  StackFigures not_kept{not_kept_};
  Amount placed;
  uint64_t explained_bytes = 0;
  out.reserve(process.stacks.size() + 2);
  // So that their cache misses overlap.
  for (const StackMetrics& stack : process.stacks) {
    known.totals.prefetch(stack.key);
    book.prefetch(stack.key);
  }
  for (const StackMetrics& stack : process.stacks) {
    if (stack.key != StackMetrics::kNotKept) __builtin_prefetch(&book[stack.key]->key);
  }
  for (const StackMetrics& stack : process.stacks) {
    if (lineage != nullptr && stack.key != StackMetrics::kNotKept)
      lineage->prefetch(book[stack.key]->key);
  }
  for (const StackMetrics& stack : process.stacks) {
    explained_bytes += stack.resident_bytes;
    if (stack.key == StackMetrics::kNotKept) {
      // Its `allocated` also takes in recycled stacks' history, which has been counted.
      not_kept.live += stack.live;
      not_kept.resident_bytes += stack.resident_bytes;
      continue;
    }
    StackFigures& figures =
        out.emplace_back(StackFigures{book[stack.key], {}, stack.live, stack.resident_bytes});
    if (stack.allocated.count == 0 || lineage == nullptr) continue;
    Total& total = known.totals[stack.key];
    if (total.seen_ns == now_ns) continue;  // two copies of one file; the rest goes to `not_kept`
    const bool began_anew = new_ledger || new_window || stack.allocated.count < total.read.count;
    const Amount added = excess(stack.allocated, began_anew ? Amount() : total.read);
    total.stack = figures.stack;
    total.read = stack.allocated;
    total.seen_ns = now_ns;
    figures.allocated = total.allocated += added;
    placed += added;
    add_to_lineage(process.owner, *lineage, figures.stack, added, now_ns);
  }

  const bool crowded = known.totals.size() > 2 * process.stacks.size() + kMaxIdleStacksOfProcess;
  absl::erase_if(known.totals, [&](auto& entry) {
    Total& total = entry.second;
    if (total.seen_ns == now_ns) return false;
    total.read = {};
    if (crowded || now_ns - total.seen_ns > shown_idle_ns) return true;
    out.push_back({total.stack, total.allocated});
    return false;
  });
  not_kept.allocated = known.not_kept += excess(counted, placed);
  out.push_back(std::move(not_kept));
  const uint64_t anonymous_bytes = process.row.anonymous_bytes();
  out.push_back(
      {unexplained_, {}, {}, anonymous_bytes - std::min(anonymous_bytes, explained_bytes)});
  return placed;
}

void HeapHistory::retire_idle(uint64_t now_ns, uint64_t shown_idle_ns) {
  size_t idle = 0;
  for (const auto& [owner, totals] : lineages_) {
    for (const auto& [key, total] : totals) idle += total.seen_ns != now_ns ? 1 : 0;
  }
  if (idle == 0) return;
  const uint64_t longest_ns = idle > kMaxIdleStacks ? 0 : shown_idle_ns;
  for (auto lineage = lineages_.begin(); lineage != lineages_.end();) {
    absl::erase_if(lineage->second, [&](const auto& entry) {
      if (now_ns - entry.second.seen_ns <= longest_ns) return false;
      if (dormant_.size() == kMaxDormantStacks) dormant_.clear();
      dormant_[dormant_key(lineage->first, entry.first)] = entry.second.allocated;
      return true;
    });
    lineage = lineage->second.empty() ? lineages_.erase(lineage) : std::next(lineage);
  }
}

StackFigureSet HeapHistory::add(MetricsSnapshot reading, const SymbolizedStackCache& book,
                                const IdlePeriod& idle) {
  const uint64_t now_ns = reading.taken_ns;
  const uint64_t shown_idle_ns = idle.at(now_ns);
  StackFigureSet set{now_ns, reading.unix_ns};
  auto before = std::exchange(processes_, {});
  std::map<Owner, Amount> placed;
  set.processes.reserve(reading.processes.size());
  for (ProcessMetrics& process : reading.processes) {
    ProcessTotals& known = processes_[process.image] = std::move(before[process.image]);
    std::vector<StackFigures> stacks;
    placed[process.owner] += add_process(process, book, now_ns, shown_idle_ns, known, stacks);
    process.stacks = std::vector<StackMetrics>();
    set.processes.push_back({std::move(process), std::move(stacks)});
  }
  // What was allocated between the last reading and a process's end has no stack here.
  for (const auto& [owner, counts] : reading.counted) {
    const Amount rest = excess(counts.allocated, placed[owner]);
    if (rest.count != 0) add_to_lineage(owner, lineages_[owner], not_kept_, rest, now_ns);
  }
  retire_idle(now_ns, shown_idle_ns);

  for (const auto& [owner, totals] : lineages_) {
    auto& stacks = set.lineages.emplace_back(StackFigureSet::CumulativeTotals{owner}).stacks;
    stacks.reserve(totals.size());
    for (const auto& [key, total] : totals) {
      stacks.push_back(
          {.stack = total.stack, .allocated = total.allocated, .carried = total.carried});
    }
  }
  return set;
}

}  // namespace alloctrace::daemon

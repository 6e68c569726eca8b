#include "daemon/metrics/heap_history.h"

#include <absl/hash/hash.h>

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

uint64_t dormant_key(const Labels& labels, uint64_t stack) {
  return absl::HashOf(labels.texts(), stack);
}

}  // namespace

void HeapHistory::add_cumulative(const Labels& labels, Totals& by_stack, const StackRef& stack,
                                 Amount amount, uint64_t now_ns) {
  const auto [entry, added] = by_stack.try_emplace(stack->key);
  Total& total = entry->second;
  if (added) {
    if (auto old = dormant_.extract(dormant_key(labels, stack->key))) {
      total.allocated = total.carried = old.mapped();
    }
  }
  total.stack = stack;
  total.allocated += amount;
  total.seen_ns = now_ns;
}

Amount HeapHistory::add_process(const ProcessMetrics& process, const SymbolizedStackCache& cache,
                                uint64_t now_ns, uint64_t shown_idle_ns, ProcessTotals& known,
                                std::vector<StackFigures>& out) {
  const bool new_tracker =
      std::exchange(known.tracker_start_ns, process.tracker_start_ns) != process.tracker_start_ns;
  const bool new_window =
      std::exchange(known.heap_window_ns, process.heap_window_ns) != process.heap_window_ns;
  if (new_tracker) known.counted = {};
  const Amount counted = excess(process.allocated, std::exchange(known.counted, process.allocated));

  Totals* by_stack = process.allocated.count != 0 ? &cumulative_[process.labels] : nullptr;
  StackFigures not_kept{not_kept_};
  Amount attributed;
  uint64_t explained_bytes = 0;
  out.reserve(process.stacks.size() + 2);
  // Prefetches in passes, so that the cache misses of all stacks overlap.
  for (const StackMetrics& stack : process.stacks) {
    known.totals.prefetch(stack.key);
    cache.prefetch(stack.key);
  }
  for (const StackMetrics& stack : process.stacks) {
    if (stack.key != StackMetrics::kNotKept) __builtin_prefetch(&cache[stack.key]->key);
  }
  for (const StackMetrics& stack : process.stacks) {
    if (by_stack != nullptr && stack.key != StackMetrics::kNotKept)
      by_stack->prefetch(cache[stack.key]->key);
  }
  for (const StackMetrics& stack : process.stacks) {
    explained_bytes += stack.resident_bytes;
    if (stack.key == StackMetrics::kNotKept) {
      // Its `allocated` also includes recycled stacks' history, which has been counted.
      not_kept.live += stack.live;
      not_kept.resident_bytes += stack.resident_bytes;
      continue;
    }
    StackFigures& figures =
        out.emplace_back(StackFigures{cache[stack.key], {}, stack.live, stack.resident_bytes});
    if (stack.allocated.count == 0 || by_stack == nullptr) continue;
    Total& total = known.totals[stack.key];
    if (total.seen_ns == now_ns) continue;  // two copies of one file; the rest goes to `not_kept`
    const bool restarted = new_tracker || new_window || stack.allocated.count < total.read.count;
    const Amount added = excess(stack.allocated, restarted ? Amount() : total.read);
    total.stack = figures.stack;
    total.read = stack.allocated;
    total.seen_ns = now_ns;
    figures.allocated = total.allocated += added;
    attributed += added;
    add_cumulative(process.labels, *by_stack, figures.stack, added, now_ns);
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
  not_kept.allocated = known.not_kept += excess(counted, attributed);
  out.push_back(std::move(not_kept));
  const uint64_t anonymous_bytes = process.row.anonymous_bytes();
  out.push_back(
      {unexplained_, {}, {}, anonymous_bytes - std::min(anonymous_bytes, explained_bytes)});
  return attributed;
}

void HeapHistory::drop_idle(uint64_t now_ns, uint64_t shown_idle_ns) {
  size_t idle = 0;
  for (const auto& [labels, totals] : cumulative_) {
    for (const auto& [key, total] : totals) idle += total.seen_ns != now_ns ? 1 : 0;
  }
  if (idle == 0) return;
  const uint64_t longest_ns = idle > kMaxIdleStacks ? 0 : shown_idle_ns;
  for (auto group = cumulative_.begin(); group != cumulative_.end();) {
    absl::erase_if(group->second, [&](const auto& entry) {
      if (now_ns - entry.second.seen_ns <= longest_ns) return false;
      if (dormant_.size() == kMaxDormantStacks) dormant_.clear();
      dormant_[dormant_key(group->first, entry.first)] = entry.second.allocated;
      return true;
    });
    group = group->second.empty() ? cumulative_.erase(group) : std::next(group);
  }
}

StackFigureSet HeapHistory::add(MetricsSnapshot snapshot, const SymbolizedStackCache& cache,
                                const IdlePeriod& idle) {
  const uint64_t now_ns = snapshot.taken_ns;
  const uint64_t shown_idle_ns = idle.at(now_ns);
  StackFigureSet set{now_ns, snapshot.unix_ns};
  auto before = std::exchange(processes_, {});
  std::map<Labels, Amount> attributed;
  set.processes.reserve(snapshot.processes.size());
  for (ProcessMetrics& process : snapshot.processes) {
    ProcessTotals& known = processes_[process.image] = std::move(before[process.image]);
    std::vector<StackFigures> stacks;
    attributed[process.labels] += add_process(process, cache, now_ns, shown_idle_ns, known, stacks);
    process.stacks = std::vector<StackMetrics>();
    set.processes.push_back({std::move(process), std::move(stacks)});
  }
  // What was allocated between the last snapshot and a process's end has no stack here.
  for (const auto& [labels, counts] : snapshot.counted) {
    const Amount rest = excess(counts.allocated, attributed[labels]);
    if (rest.count != 0) add_cumulative(labels, cumulative_[labels], not_kept_, rest, now_ns);
  }
  drop_idle(now_ns, shown_idle_ns);

  for (const auto& [labels, totals] : cumulative_) {
    auto& stacks = set.cumulative.emplace_back(StackFigureSet::CumulativeTotals{labels}).stacks;
    stacks.reserve(totals.size());
    for (const auto& [key, total] : totals) {
      stacks.push_back(
          {.stack = total.stack, .allocated = total.allocated, .carried = total.carried});
    }
  }
  return set;
}

}  // namespace alloctrace::daemon

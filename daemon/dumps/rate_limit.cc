#include "daemon/dumps/rate_limit.h"

#include <algorithm>
#include <utility>

namespace alloctrace::daemon {

void RateLimit::offer(Kind kind, MakeDump make, const DumpSettings& settings, uint64_t now_ns) {
  std::erase_if(runs_, [now_ns](const auto& entry) {
    return entry.second.refilled_ns <= now_ns && !entry.second.held && !entry.second.is_waiting;
  });
  if (runs_.size() >= kMaxKinds && !runs_.contains(kind)) kind.second.clear();
  Run& run = runs_[kind];
  if (std::exchange(run.held, {})) ++run.skipped;

  const uint64_t interval_ns = nanoseconds_in(settings.rate_interval);
  const uint64_t refilled_ns = std::max(run.refilled_ns, now_ns) + interval_ns;
  if (refilled_ns - now_ns > __uint128_t{settings.burst} * interval_ns ||
      (ready_.size() >= kMaxWaiting && run.is_waiting)) {
    run.held = std::move(make);
    return;
  }
  ready_.push_back({std::move(kind), std::move(make), run.skipped});
  run = {.refilled_ns = refilled_ns,
         .next_write_ns = now_ns + kProvisionalPeriodNs,
         .is_waiting = true};
}

std::vector<RateLimit::PendingDump> RateLimit::take_due(uint64_t now_ns) {
  std::vector<PendingDump> due = std::exchange(ready_, {});
  for (auto& [kind, run] : runs_) {
    run.is_waiting = false;
    if (!run.held || run.next_write_ns > now_ns) continue;
    due.push_back({kind, std::exchange(run.held, {}),
                   run.provisional_events + std::exchange(run.skipped, 0), true,
                   run.provisional_id});
    run.next_write_ns = std::min(now_ns, UINT64_MAX - kProvisionalPeriodNs) + kProvisionalPeriodNs;
  }
  return due;
}

void RateLimit::written(const PendingDump& pending, const std::string& id) {
  const auto found = runs_.find(pending.kind);
  if (!pending.is_provisional || found == runs_.end()) return;
  found->second.provisional_id = id;
  found->second.provisional_events = pending.skipped + 1;
}

uint64_t RateLimit::next_due_ns() const {
  uint64_t due_ns = ready_.empty() ? UINT64_MAX : 0;
  for (const auto& [kind, run] : runs_) {
    if (run.held) due_ns = std::min(due_ns, run.next_write_ns);
  }
  return due_ns;
}

}  // namespace alloctrace::daemon

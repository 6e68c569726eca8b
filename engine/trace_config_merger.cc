#include "engine/trace_config_merger.h"

#include <algorithm>

#include "engine/options.h"
#include "os/process.h"

namespace alloctrace::engine {

Result<uint32_t> TraceConfigMerger::apply(uint32_t pid, bool may_start, bool for_agent) {
  // A child that the agent follows is traced before the agent has any wish for it.
  const auto now = programs_.find_process(static_cast<pid_t>(pid));
  process_settings settings{.sample_bytes = kMaxSampleBytes,
                            .follow_children = for_agent || (now && now->settings.follow_children)};
  if (const auto wish = of_agent_.find(pid); wish != of_agent_.end()) {
    settings.ignored = wish->second.ignored;
    settings.hit_allowance = wish->second.hit_allowance;
    if (settings.hit_allowance != 0) settings.sample_bytes = wish->second.sample_bytes;
  }
  bool exempt = false;
  for (const auto& [ticket, wish] : of_captures_) {
    if (wish.pid != pid || os::has_ended(wish.pidfd)) continue;
    settings.ignored = 0;
    settings.sample_bytes = std::min(settings.sample_bytes, wish.sample_bytes);
    settings.follow_children |= wish.follow_children;
    if (settings.hit_allowance == 0) settings.hit_allowance = default_allowance_;
    exempt = exempt || !wish.on_over_budget;
  }
  if (exempt) settings.hit_allowance = 0;
  return programs_.watch({pid, may_start, settings});
}

Result<uint32_t> TraceConfigMerger::start_for_agent(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  return apply(pid, true, true);
}

Result<uint32_t> TraceConfigMerger::start_for_capture(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  return apply(pid, true, false);
}

// Changing a process that has gone does nothing, and cannot fail otherwise.
void TraceConfigMerger::set(uint32_t pid, const OfAgent& wish) {
  const std::lock_guard lock(mutex_);
  of_agent_[pid] = wish;
  static_cast<void>(apply(pid, false, true));
}

void TraceConfigMerger::forget_agent(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  of_agent_.erase(pid);
}

uint64_t TraceConfigMerger::add(OfCapture wish) {
  const std::lock_guard lock(mutex_);
  const uint32_t pid = wish.pid;
  of_captures_[++last_ticket_] = std::move(wish);
  static_cast<void>(apply(pid, false, false));
  return last_ticket_;
}

void TraceConfigMerger::remove(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  static_cast<void>(apply(of_captures_.extract(ticket).mapped().pid, false, false));
}

void TraceConfigMerger::set_default_allowance(uint32_t hits) {
  const std::lock_guard lock(mutex_);
  default_allowance_ = hits;
}

void TraceConfigMerger::report_over_budget(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  for (const auto& [ticket, wish] : of_captures_) {
    if (wish.pid == pid && wish.on_over_budget) wish.on_over_budget();
  }
}

bool TraceConfigMerger::is_captured(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(of_captures_,
                             [&](const auto& entry) { return entry.second.pid == pid; });
}

void TraceConfigMerger::give_up_probes(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  of_captures_.at(ticket).needs_probes = false;
}

bool TraceConfigMerger::any_capture_needs_probes(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(of_captures_, [&](const auto& entry) {
    return entry.second.pid == pid && entry.second.needs_probes;
  });
}

}  // namespace alloctrace::engine

#include "engine/trace_config_merger.h"

#include <algorithm>

#include "engine/options.h"
#include "os/process.h"

namespace alloctrace::engine {

Result<uint32_t> TraceConfigMerger::apply(uint32_t pid, bool may_start, bool for_agent) {
  // A child that the agent follows is traced before the agent has any config for it.
  const auto now = source_.find_process(static_cast<pid_t>(pid));
  process_settings settings{.sample_bytes = kMaxSampleBytes,
                            .follow_children = for_agent || (now && now->settings.follow_children)};
  if (const auto config = of_agent_.find(pid); config != of_agent_.end()) {
    settings.ignored = config->second.ignored;
    settings.hit_allowance = config->second.hit_allowance;
    if (settings.hit_allowance != 0) settings.sample_bytes = config->second.sample_bytes;
  }
  bool exempt = false;
  for (const auto& [ticket, config] : of_captures_) {
    if (config.pid != pid || os::has_ended(config.pidfd)) continue;
    settings.ignored = 0;
    settings.sample_bytes = std::min(settings.sample_bytes, config.sample_bytes);
    settings.holds_new_code |= config.holds_new_code;
    settings.follow_children |= config.follow_children;
    if (settings.hit_allowance == 0) settings.hit_allowance = default_allowance_;
    exempt = exempt || !config.on_over_budget;
  }
  if (exempt) settings.hit_allowance = 0;
  return source_.watch({pid, may_start, settings});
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
void TraceConfigMerger::set(uint32_t pid, const AgentConfig& config) {
  const std::lock_guard lock(mutex_);
  of_agent_[pid] = config;
  static_cast<void>(apply(pid, false, true));
}

void TraceConfigMerger::forget_agent(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  of_agent_.erase(pid);
}

uint64_t TraceConfigMerger::add(CaptureConfig config) {
  const std::lock_guard lock(mutex_);
  const uint32_t pid = config.pid;
  of_captures_[++last_ticket_] = std::move(config);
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
  for (const auto& [ticket, config] : of_captures_) {
    if (config.pid == pid && config.on_over_budget) config.on_over_budget();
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

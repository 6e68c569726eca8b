#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "engine/event_source.h"

namespace alloctrace::engine {

// The kernel has one set of settings for a process, and the agent and any number of captures each
// want their own. It samples at the finest rate that any wants; each profile thins that to its
// own. Any thread may call it.
class TraceConfigMerger {
 public:
  struct AgentConfig {
    bool ignored = false;
    uint32_t sample_bytes = 0;
    uint32_t hit_allowance = 0;  // 0 while it has no probes in the process
  };

  struct CaptureConfig {
    uint32_t pid = 0;
    int pidfd = -1;
    uint32_t sample_bytes = 0;
    bool follow_children = false;
    bool holds_new_code = false;
    std::function<void()> on_over_budget;  // empty when no budget holds; it must be quick
    bool needs_probes = true;
  };

  explicit TraceConfigMerger(EventSource& source) : source_(source) {}

  // These two start tracing if need be, and return the process's newest image.
  Result<uint32_t> start_for_agent(uint32_t pid);
  Result<uint32_t> start_for_capture(uint32_t pid);

  void set(uint32_t pid, const AgentConfig& config);
  void forget_agent(uint32_t pid);

  uint64_t add(CaptureConfig config);
  void remove(uint64_t ticket);

  // For budgeted captures.
  void set_default_allowance(uint32_t hits);
  void report_over_budget(uint32_t pid);

  bool is_captured(uint32_t pid);

  void give_up_probes(uint64_t ticket);
  bool any_capture_needs_probes(uint32_t pid);

 private:
  Result<uint32_t> apply(uint32_t pid, bool may_start, bool for_agent);

  EventSource& source_;
  std::mutex mutex_;
  std::map<uint32_t, AgentConfig> of_agent_;
  std::map<uint64_t, CaptureConfig> of_captures_;
  uint64_t last_ticket_ = 0;
  uint32_t default_allowance_ = 0;
};

}  // namespace alloctrace::engine

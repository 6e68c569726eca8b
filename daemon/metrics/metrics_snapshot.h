// What the agent knows of all its processes at one moment, cut down to what a scraper wants.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/block.h"
#include "proto/agent.pb.h"

namespace alloctrace::model {
class Snapshot;
}

namespace alloctrace::daemon {

// The sum of all services that there is no room for. No service has this name.
inline constexpr const char* kOtherServices = "other";

// Whom memory is counted to. Nothing in it depends on a PID.
struct Owner {
  std::string service;  // the container, else the systemd service, else the program's file name
  std::string process;
  std::string container;

  auto operator<=>(const Owner&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Counts {
  model::Amount allocated;
  uint64_t refusals = 0;
  uint64_t oom_kills = 0;
  uint64_t lost_blocks = 0;

  Counts& operator+=(const Counts& more) {
    allocated += more.allocated;
    refusals += more.refusals;
    oom_kills += more.oom_kills;
    lost_blocks += more.lost_blocks;
    return *this;
  }
};

struct StackMetrics {
  static constexpr uint64_t kNotKept = 0;  // the key of the sum of all stacks past `max_stacks`

  uint64_t key = 0;     // the same for the same frames, in any process and any reading
  uint32_t number = 0;  // for MetricsCollector::name(), if its frames were wanted
  model::Amount live;
  model::Amount allocated;  // begins anew with the heap's window, and when the stack is recycled
  uint64_t resident_bytes = 0;
};

// How much of each limit is used, where there is one.
struct LimitShares {
  std::optional<double> cgroup, address_space, data, mappings;
};

struct ProcessMetrics {
  proto::WatchedProcess row;
  Owner owner;
  uint32_t image = 0;
  uint64_t swap_bytes = 0;
  LimitShares limits;

  uint64_t ledger_ns = 0;       // changes when its ledger begins again,
  model::Amount allocated;      // as this then does
  uint64_t heap_window_ns = 0;  // changes when its heap views begin again
  uint64_t sample_bytes = 0;
  bool lost_any = false;
  std::vector<StackMetrics> stacks;
};

struct MetricsSnapshot {
  uint64_t taken_ns = 0;  // CLOCK_MONOTONIC
  uint64_t unix_ns = 0;
  std::vector<ProcessMetrics> processes;
  uint64_t ignored_processes = 0;
  std::map<Owner, Counts> counted;  // since the reading before; of those that have ended too

  // The frames that were wanted, and perhaps more. It keeps their files open.
  std::shared_ptr<model::Snapshot> frames;
};

}  // namespace alloctrace::daemon

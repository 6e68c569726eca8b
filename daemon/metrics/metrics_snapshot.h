// What the agent knows of all its processes at one moment, cut down to what a scraper wants.
#pragma once

#include <array>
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

// What figures are summed by. No label depends on a PID.
struct Labels {
  std::string service;  // the container, else the systemd service, else the program's file name
  std::string process;
  std::string container;
  std::string image;
  std::string pod;
  std::string pod_namespace;

  // As profiles call them, in the order of texts().
  static constexpr std::array kNames{"service", "process", "container",
                                     "image",   "pod",     "namespace"};
  std::array<std::string_view, kNames.size()> texts() const {
    return {service, process, container, image, pod, pod_namespace};
  }

  auto operator<=>(const Labels&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Counts {
  model::Amount allocated;
  uint64_t failures = 0;
  uint64_t oom_kills = 0;
  uint64_t lost_blocks = 0;

  Counts& operator+=(const Counts& more) {
    allocated += more.allocated;
    failures += more.failures;
    oom_kills += more.oom_kills;
    lost_blocks += more.lost_blocks;
    return *this;
  }
};

using CountsByLabels = std::map<Labels, Counts>;

// The map is bounded, because no scrape may ever come to empty it.
inline void add_counts(CountsByLabels& all, const Labels& labels, const Counts& counts) {
  constexpr size_t kMaxLabelSets = 4096;
  all[all.size() < kMaxLabelSets || all.contains(labels) ? labels : Labels{kOtherServices}] +=
      counts;
}

struct StackMetrics {
  static constexpr uint64_t kNotKept = 0;  // the key of the sum of all stacks past `max_stacks`

  uint64_t key = 0;     // the same for the same frames, in any process and any snapshot
  uint32_t number = 0;  // in MetricsSnapshot::frames, if its frames were wanted
  model::Amount live;
  model::Amount allocated;  // restarts with the heap's window, and when the stack is recycled
  uint64_t resident_bytes = 0;
};

// How much of each limit is used, where there is one.
struct LimitShares {
  std::optional<double> cgroup, address_space, data, mappings;
};

struct ProcessMetrics {
  proto::WatchedProcess row;
  Labels labels;
  uint32_t image = 0;
  uint64_t swap_bytes = 0;
  LimitShares limits;

  uint64_t tracker_start_ns = 0;  // changes when its heap tracker restarts
  model::Amount allocated;        // since then
  uint64_t heap_window_ns = 0;    // changes when its heap views restart
  uint64_t sample_bytes = 0;
  bool lost_any = false;
  std::vector<StackMetrics> stacks;
};

struct MetricsSnapshot {
  uint64_t taken_ns = 0;  // CLOCK_MONOTONIC
  uint64_t unix_ns = 0;
  std::vector<ProcessMetrics> processes;
  uint64_t ignored_processes = 0;
  CountsByLabels counted;  // since the last snapshot, ended processes included

  // The frames that were wanted, and perhaps more. It keeps their files open.
  std::shared_ptr<model::Snapshot> frames;
};

}  // namespace alloctrace::daemon

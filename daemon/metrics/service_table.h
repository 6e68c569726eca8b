#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "api/live_heap.h"
#include "daemon/metrics/metrics_snapshot.h"

namespace alloctrace::daemon {

// The sum of a service's processes.
struct ServiceFigures {
  void add(const ProcessMetrics& process);

  std::map<proto::WatchedProcess::Source, uint64_t> processes;
  uint64_t resident_bytes = 0;
  uint64_t anonymous_bytes = 0;
  uint64_t swap_bytes = 0;
  uint64_t mapped_bytes = 0;
  api::LiveHeap heap;
  int64_t growth_bytes_per_second = 0;
  uint64_t rising_processes = 0;
  LimitShares limits;  // the highest of any process
  Counts counts;       // since the daemon's start
};

struct ServiceSet {
  std::map<std::string, ServiceFigures> by_name;  // always has kOtherServices
  uint64_t others = 0;                            // how many running services that stands for
  uint64_t lost_blocks = 0;
};

// Chooses the services that are shown by name, and keeps their counters. Whatever a service counts
// while it is not shown goes to "other" and stays there, so no counter ever falls and nothing is
// counted twice. One thread at a time may use it.
class ServiceTable {
 public:
  ServiceSet update(const MetricsSnapshot& snapshot, size_t max_services, uint64_t now_ns);

 private:
  struct Known {
    Counts counts;
    bool shown = false;
    uint64_t seen_ns = 0;
    uint64_t peak_bytes = 0;  // recent, so that one that has just been killed stays shown
    uint64_t peak_ns = 0;
  };

  void note_sizes(const MetricsSnapshot& snapshot, uint64_t now_ns);
  void choose_shown(size_t max_services, uint64_t now_ns);
  void forget_oldest(uint64_t now_ns);

  std::map<std::string, Known> known_;
  Counts other_;
  uint64_t lost_blocks_ = 0;
};

}  // namespace alloctrace::daemon

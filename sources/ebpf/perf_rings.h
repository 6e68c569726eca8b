#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "abi/control.h"
#include "base/result.h"
#include "os/pinned_process.h"
#include "sources/ebpf/cpu_hotplug.h"
#include "sources/ebpf/perf_event.h"
#include "sources/ebpf/perf_record.h"
#include "sources/ebpf/shared_pages.h"

namespace alloctrace::ebpf {

// The kernel's reports of code being mapped and of tasks coming and going, in one ring per CPU.
// Unless the whole host is watched, nothing of an unwatched process is read. One thread drains it
// and follows CPUs; any may watch and unwatch.
class PerfRings {
 public:
  static Result<std::unique_ptr<PerfRings>> open();

  // Readable when there are records.
  std::vector<int> fds() const;

  // Returns a ticket for unwatch(). A process that is watched twice reports everything twice.
  Result<uint64_t> watch(pid_t pid, InheritMode inherit);
  Result<uint64_t> watch_host();
  void unwatch(uint64_t ticket);
  bool watches_host();

  CpuHotplug& cpus() { return cpus_; }

  // Extends every watch to a CPU that has come online. `traced` tells which processes have
  // inherited a watch.
  Status follow_cpu(int cpu, std::span<const traced_process> traced);

  // Appends what the rings hold, in no order. A loss carries the time of its beginning.
  void drain(std::vector<PerfRecord>& records);

 private:
  struct Ring {
    int cpu;
    UniqueFd owner;
    SharedPages pages;
    uint64_t latest_ns = 0;
  };

  struct Source {
    int cpu;
    UniqueFd event;
    uint64_t lost = 0;  // already reported
  };

  struct Watch {
    std::optional<os::PinnedProcess> process;  // none for the whole host
    InheritMode inherit = InheritMode::kNone;
    std::vector<Source> sources;
  };

  Status add_ring(int cpu);
  Status extend_watches(const Ring& ring, std::span<const traced_process> traced);
  static Status watch_thread(pid_t thread, std::span<const Ring> rings, Watch& watch);
  static Status watch_process(pid_t pid, std::span<const Ring> rings, Watch& watch);
  std::optional<uint64_t> drain_ring(Ring& ring, std::vector<PerfRecord>& records);
  uint64_t count_new_losses();

  CpuHotplug cpus_;
  std::mutex mutex_;
  std::vector<Ring> rings_;  // the draining thread changes it under the lock, and reads it without
  std::map<uint64_t, Watch> watches_;
  uint64_t last_ticket_ = 0;
  uint64_t host_ticket_ = 0;
};

}  // namespace alloctrace::ebpf

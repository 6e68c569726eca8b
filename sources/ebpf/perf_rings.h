#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/result.h"
#include "sources/ebpf/perf_event.h"
#include "sources/ebpf/perf_record.h"
#include "sources/ebpf/shared_pages.h"

namespace alloctrace::ebpf {

// The kernel's reports of code being mapped and of tasks coming and going, in one ring per CPU.
// Unless the whole host is watched, nothing of an unwatched process is read. One thread drains it;
// any may watch and unwatch.
class PerfRings {
 public:
  static Result<std::unique_ptr<PerfRings>> open();

  // Readable when there are records.
  std::vector<int> fds() const;

  // Returns a ticket for unwatch(). A process that is watched twice reports everything twice.
  Result<uint64_t> watch(pid_t pid, InheritMode heirs);
  Result<uint64_t> watch_host();
  void unwatch(uint64_t ticket);
  bool watches_host();

  // Appends what the rings hold, in no order. A loss is dated at its beginning.
  void drain(std::vector<PerfRecord>& records);

 private:
  struct Ring {
    int cpu;
    UniqueFd owner;
    SharedPages pages;
    uint64_t latest_ns = 0;
  };

  struct Source {
    UniqueFd event;
    uint64_t lost = 0;  // already reported
  };

  uint64_t keep(std::vector<Source> sources);
  Status watch_thread(pid_t thread, InheritMode heirs, std::vector<Source>& sources) const;
  std::optional<uint64_t> drain_ring(Ring& ring, std::vector<PerfRecord>& records);
  uint64_t count_new_losses();

  std::vector<Ring> rings_;
  std::mutex mutex_;
  std::map<uint64_t, std::vector<Source>> sources_;
  uint64_t last_ticket_ = 0;
  std::atomic<uint64_t> host_ticket_ = 0;
};

}  // namespace alloctrace::ebpf

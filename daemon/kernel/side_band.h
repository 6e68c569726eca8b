#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/result.h"
#include "daemon/kernel/perf_event.h"
#include "daemon/kernel/shared_pages.h"
#include "daemon/kernel/side_band_record.h"

namespace alloctrace::kernel {

// The kernel's reports of code being mapped and of tasks coming and going, in one ring per CPU.
// Unless the whole host is watched, nothing of an unwatched process is read. One thread drains it;
// any may watch and unwatch.
class SideBand {
 public:
  static Result<std::unique_ptr<SideBand>> open();

  // Readable when there are records.
  std::vector<int> fds() const;

  // Returns a ticket for unwatch(). A process that is watched twice reports everything twice.
  Result<uint64_t> watch(pid_t pid, Heirs heirs);
  Result<uint64_t> watch_host();
  void unwatch(uint64_t ticket);
  bool watches_host();

  // Appends what the rings hold, in no order. A loss is dated at its beginning.
  void drain(std::vector<SideBandRecord>& records);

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
  Status watch_thread(pid_t thread, Heirs heirs, std::vector<Source>& sources) const;
  std::optional<uint64_t> drain_ring(Ring& ring, std::vector<SideBandRecord>& records);
  uint64_t count_new_losses();

  std::vector<Ring> rings_;
  std::mutex mutex_;
  std::map<uint64_t, std::vector<Source>> sources_;
  uint64_t last_ticket_ = 0;
  std::atomic<uint64_t> host_ticket_ = 0;
};

}  // namespace alloctrace::kernel

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::ebpf {

// Finds the CPUs that need per-CPU perf events. The kernel refuses such an event on an offline CPU,
// and silently stops it for good when its CPU goes offline, however briefly.
class CpuHotplug {
 public:
  CpuHotplug();

  // The CPUs that have come online since the last call: at first, all that are online. While no
  // device has changed, this is one read of a small file.
  Result<std::vector<int>> newly_online();

  // Has a later call return `cpu` again.
  void retry_later(int cpu) { sentinels_[static_cast<size_t>(cpu)].reset(); }

 private:
  std::vector<UniqueFd> sentinels_;  // by CPU: an event that stops when the others there do
  UniqueFd uevent_counter_;
  std::string uevents_seen_;
  uint64_t next_check_ns_ = 0;
};

}  // namespace alloctrace::ebpf

#pragma once

#include <map>
#include <mutex>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::ebpf {

// Runs a BPF program on every page fault, through one perf event per CPU. Any thread may call it.
class PageFaultHook {
 public:
  explicit PageFaultHook(int program_fd) : program_fd_(program_fd) {}

  Status attach();
  void detach();

  // For a CPU that has come online. Does nothing while the hook is detached.
  Status follow_cpu(int cpu);

 private:
  Status attach_on(int cpu);

  const int program_fd_;
  std::mutex mutex_;
  std::map<int, UniqueFd> events_;  // by CPU; empty while detached
};

}  // namespace alloctrace::ebpf

#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "analysis/leaks/scan.h"
#include "os/ptrace_supervisor.h"

namespace alloctrace::leaks {

// By PID, oldest first: a PID can be used again.
using Scans = std::map<pid_t, std::deque<Result<Scan>>>;

// Scans each supervised process as it exits. It runs on the PtraceSupervisor's thread.
class ExitScans : public os::PtraceSupervisor::Observer {
 public:
  using LiveBlocks = std::function<std::vector<HeapBlock>(pid_t)>;

  using JemallocMemory = std::function<std::vector<AddressRange>(pid_t)>;

  ExitScans(LiveBlocks live_blocks, JemallocMemory jemalloc_memory, Scans& scans)
      : live_blocks_(std::move(live_blocks)),
        jemalloc_memory_(std::move(jemalloc_memory)),
        scans_(scans) {}

  void on_new_task(pid_t task) override;
  void on_exec(pid_t pid) override;
  void on_exiting(pid_t thread, int status) override;
  void on_let_go(pid_t pid) override;
  void on_gone(pid_t task) override;

 private:
  struct Process {
    std::vector<HeapBlock> inherited_blocks;
    std::map<pid_t, ThreadState> stopped_threads;      // ended by another's exit, exec or signal
    std::map<uint64_t, ThreadState> finished_threads;  // by thread pointer
    std::set<pid_t> exiting;                           // past their exit stop, and not yet gone
    bool scanned = false;
  };

  Result<Scan> scan(pid_t pid, pid_t held_thread, Process& process);

  LiveBlocks live_blocks_;
  JemallocMemory jemalloc_memory_;
  Scans& scans_;
  std::map<pid_t, Process> processes_;
  std::map<pid_t, pid_t> process_of_exiting_;
};

}  // namespace alloctrace::leaks

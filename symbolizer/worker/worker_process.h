#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "base/result.h"

namespace alloctrace::symbolizer {

// The child process of a Worker. It waits for no other child of this process.
class WorkerProcess {
 public:
  WorkerProcess() = default;
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { stop(); }

  // `socket` becomes the worker's end of the channel.
  Status start(int socket, uint64_t memory_bytes);

  // Kills it unless it has ended already. Returns its wait status, if that can be had.
  std::optional<int> stop();

  pid_t pid() const { return pid_; }  // 0 when stopped

 private:
  pid_t pid_ = 0;
};

}  // namespace alloctrace::symbolizer

#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <mutex>

#include "base/task_thread.h"
#include "engine/event_source.h"
#include "engine/runtimes/process_runtimes.h"

namespace alloctrace::engine {

inline constexpr const char* kMemoryIsDenied =
    "the process's memory may not be read by this user; see kernel.yama.ptrace_scope, or use sudo";

// The language runtimes of all traced processes, and the thread that reads them. Any thread may
// call it.
class Runtimes {
 public:
  explicit Runtimes(EventSource& source) : source_(source), thread_("runtimes", SIZE_MAX) {}

  // BPF's events and the recorder's share an image's.
  std::shared_ptr<ProcessRuntimes> of(uint32_t pid, model::ImageId image);
  void forget(model::ImageId image);

  // Runs `task`, which holds about so many bytes, after those before it. False if too much waits.
  bool post(std::function<void()> task, size_t bytes = 0);

  // Returns when all frames so far have their names, unless a process keeps the thread blocked.
  void await_names();

  EventSource& source() { return source_; }

 private:
  EventSource& source_;
  std::mutex mutex_;
  absl::flat_hash_map<model::ImageId, std::weak_ptr<ProcessRuntimes>> processes_;
  std::atomic<size_t> waiting_bytes_ = 0;
  TaskThread thread_;
};

}  // namespace alloctrace::engine

#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <future>
#include <thread>

namespace alloctrace::os {

// Keeps another process's thread from running its program, with ptrace. The process's parent is
// not told, and signals wait. The pause ends with this object, after `longest`, or when this
// process dies.
class ThreadPause {
 public:
  // It does not begin after `deadline_ns` (monotonic), nor if the thread has another ptracer.
  ThreadPause(pid_t thread, uint64_t deadline_ns, std::chrono::milliseconds longest);
  ~ThreadPause();

  bool began() const { return began_; }

  // Whether the thread is paused now, with `ip` as its next instruction.
  bool is_paused_at(uint64_t ip) const;

 private:
  const pid_t thread_;
  bool began_ = false;
  std::promise<void> ending_;
  std::thread ptracer_;
};

}  // namespace alloctrace::os

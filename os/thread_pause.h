#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <future>

#include "os/continue_timer.h"

namespace alloctrace::os {

// Keeps another process's thread from running its program, with ptrace. The process's parent is
// not told, and signals wait.
//
// The pause ends when the thread that began it exits. That thread never waits for the tracee, so it
// takes away no signal and no exit status.
class ThreadPause {
 public:
  // False if the thread has gone or has another ptracer. It does not sleep.
  bool begin(pid_t thread);

  // Returns when `work` is done, or after `longest`.
  void await(const std::future<void>& work, std::chrono::milliseconds longest);

 private:
  ContinueTimer timer_;
};

// Whether a thread whose pause has begun is stopped, with `ip` as its next instruction.
bool is_paused_at(pid_t thread, uint64_t ip);

}  // namespace alloctrace::os

#pragma once

#include <vector>

#include "os/stopped_thread.h"

namespace alloctrace::os {

struct RankedThread {
  // Whether it is the main thread or, at this moment, has a child. While such a thread is traced,
  // the kernel no longer drops the ignored signals that are sent to it, such as SIGCHLD. It wakes
  // any thread for them, whose epoll_wait then fails. So these are seized last, when every other is
  // sure to stop.
  bool gets_signals() const;

  pid_t id = 0;
  bool is_main = false;
  ThreadActivity activity = ThreadActivity::kRunning;
  UniqueFd children;
};

// The living threads, those first that can best be stopped while the others run.
std::vector<RankedThread> rank_threads(pid_t pid);

}  // namespace alloctrace::os

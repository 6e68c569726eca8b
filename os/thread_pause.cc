#include "os/thread_pause.h"

#include <fmt/format.h>
#include <sys/ptrace.h>

#include <thread>

#include "os/proc_text.h"

namespace alloctrace::os {

bool ThreadPause::begin(pid_t thread) {
  return timer_.renew() && ptrace(PTRACE_SEIZE, thread, 0L, 0L) == 0 &&
         ptrace(PTRACE_INTERRUPT, thread, 0L, 0L) == 0;
}

void ThreadPause::await(const std::future<void>& work, std::chrono::milliseconds longest) {
  for (auto left = longest; left.count() > 0; left -= ContinueTimer::kRenewalPeriod) {
    if (work.wait_for(ContinueTimer::kRenewalPeriod) == std::future_status::ready) return;
    timer_.renew();
  }
}

// The file ends with the instruction pointer, or says "running" while the thread is on its way to
// the pause.
bool is_paused_at(pid_t thread, uint64_t ip) {
  constexpr int kMaxTries = 1000;
  for (int tries = 0; tries < kMaxTries; ++tries) {
    const std::string state = read_proc_file(thread, "syscall");
    if (!state.starts_with("running")) return state.ends_with(fmt::format(" {:#x}\n", ip));
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

}  // namespace alloctrace::os

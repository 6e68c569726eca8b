#include "os/thread_pause.h"

#include <fmt/format.h>
#include <sys/ptrace.h>

#include "base/clock.h"
#include "base/task_thread.h"
#include "os/continue_timer.h"
#include "os/proc_text.h"

namespace alloctrace::os {

// The ptracer is a thread that lets go by exiting. It never waits for the tracee, so it takes away
// no signal and no exit status.
ThreadPause::ThreadPause(pid_t thread, uint64_t deadline_ns, std::chrono::milliseconds longest)
    : thread_(thread) {
  const auto beginning = std::make_shared<std::promise<bool>>();
  ptracer_ = start_quiet_thread("alloctrace-hold", [=, ended = ending_.get_future().share()] {
    ContinueTimer timer;
    const bool began = timer.renew() && monotonic_ns() < deadline_ns &&
                       ptrace(PTRACE_SEIZE, thread, 0L, 0L) == 0 &&
                       ptrace(PTRACE_INTERRUPT, thread, 0L, 0L) == 0;
    beginning->set_value(began);
    for (auto left = longest; began && left.count() > 0; left -= ContinueTimer::kRenewalPeriod) {
      if (ended.wait_for(ContinueTimer::kRenewalPeriod) == std::future_status::ready) break;
      timer.renew();
    }
  });
  began_ = beginning->get_future().get();
}

ThreadPause::~ThreadPause() {
  ending_.set_value();
  ptracer_.join();
}

// The file ends with the instruction pointer, or says "running" while the thread is on its way to
// the pause.
bool ThreadPause::is_paused_at(uint64_t ip) const {
  constexpr int kMaxTries = 1000;
  for (int tries = 0; began_ && tries < kMaxTries; ++tries) {
    const std::string state = read_proc_file(thread_, "syscall");
    if (!state.starts_with("running")) return state.ends_with(fmt::format(" {:#x}\n", ip));
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

}  // namespace alloctrace::os

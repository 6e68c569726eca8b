#include "os/continue_timer.h"

#include <csignal>

namespace alloctrace::os {

ContinueTimer::ContinueTimer() {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGCONT;
  created_ = timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
}

ContinueTimer::~ContinueTimer() {
  if (created_) timer_delete(timer_);
}

// It repeats, in case it expires while the process is merely slow.
bool ContinueTimer::renew() {
  constexpr timespec kDelay{0, std::chrono::nanoseconds(4 * kRenewalPeriod).count()};
  const itimerspec expiry{kDelay, kDelay};
  return created_ && timer_settime(timer_, 0, &expiry, nullptr) == 0;
}

}  // namespace alloctrace::os

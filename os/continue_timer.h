#pragma once

#include <chrono>
#include <ctime>

namespace alloctrace::os {

// A ptracer that is stopped leaves its tracees stopped, and SIGSTOP cannot be caught. This timer
// has the kernel send this process SIGCONT unless it is renewed in time, so a stop soon ends.
class ContinueTimer {
 public:
  static constexpr std::chrono::milliseconds kRenewalPeriod{50};

  ContinueTimer();
  ContinueTimer(const ContinueTimer&) = delete;
  ContinueTimer& operator=(const ContinueTimer&) = delete;
  ~ContinueTimer();

  // False if the kernel gave no timer.
  bool renew();

 private:
  timer_t timer_{};
  bool created_ = false;
};

}  // namespace alloctrace::os

#pragma once

#include <absl/cleanup/cleanup.h>

#include <condition_variable>
#include <cstddef>
#include <mutex>

#include "base/result.h"
#include "daemon/access/access_rules.h"

namespace alloctrace::daemon {

// Bounds the CPU and memory that costly requests take: a few work, some wait, the rest are refused.
class WorkLimiter {
 public:
  WorkLimiter(size_t max_working, size_t max_waiting)
      : max_working_(max_working), max_waiting_(max_waiting) {}

  // Returns what `work` does, which is a Result.
  template <class Work>
  auto run(const Work& work) -> decltype(work()) {
    std::unique_lock lock(mutex_);
    if (waiting_ >= max_waiting_) {
      return fail(ErrorKind::kLimit, "{} requests for recordings are waiting already; try again",
                  waiting_);
    }
    ++waiting_;
    freed_.wait(lock, [this] { return working_ < max_working_; });
    --waiting_;
    ++working_;
    lock.unlock();
    const absl::Cleanup leave = [&] {
      lock.lock();
      --working_;
      freed_.notify_one();
    };
    return work();
  }

 private:
  const size_t max_working_;
  const size_t max_waiting_;
  std::mutex mutex_;
  std::condition_variable freed_;
  size_t working_ = 0;
  size_t waiting_ = 0;
};

// Each class of caller has its own, so that none can keep another waiting.
struct WorkLimiters {
  WorkLimiter& of(const Caller& caller) {
    return !caller.privileged ? ordinary : caller.over_tcp ? over_tcp : privileged;
  }

  WorkLimiter privileged{4, 64};
  WorkLimiter ordinary{1, 64};
  WorkLimiter over_tcp{1, 16};
};

}  // namespace alloctrace::daemon

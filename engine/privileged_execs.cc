#include "engine/privileged_execs.h"

namespace alloctrace::engine {
namespace {

// Its children inherit the events, so those of a process that has ended are kept for a time.
constexpr size_t kSpareSubscriptions = 32;

}  // namespace

bool PrivilegedExecs::watch_again(uint32_t pid) {
  const auto process = static_cast<pid_t>(pid);
  const auto traced = source_.find_process(process);
  if (!traced) return true;
  for (auto old = followed_.begin();
       old != followed_.end() && followed_.size() > kSpareSubscriptions;)
    old = source_.find_process(old->first) ? std::next(old) : followed_.erase(old);
  const auto subscription = source_.follow(process, traced->settings.follow_children != 0
                                                        ? InheritMode::kThreadsAndChildren
                                                        : InheritMode::kThreads);
  if (!subscription) return subscription.error().kind == ErrorKind::kNotFound;
  if (*subscription) followed_.emplace_back(process, *subscription);
  return true;
}

// Only root's captures are free of a budget. Of a process that has ended, the probe manager will
// say that.
bool PrivilegedExecs::may_be_probed_again(uint32_t pid) const {
  const auto traced = source_.find_process(static_cast<pid_t>(pid));
  return !traced || traced->settings.hit_allowance == 0;
}

}  // namespace alloctrace::engine

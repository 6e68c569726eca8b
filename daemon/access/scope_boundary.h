#pragma once

#include <optional>
#include <string>

#include "base/result.h"
#include "daemon/agent/policy.h"
#include "os/pinned_process.h"

namespace alloctrace::daemon {

// The daemon's scope, checked and held. Any thread may call it.
class ScopeBoundary {
 public:
  // A cgroup is a folder under /sys/fs/cgroup, or a path as /proc/PID/cgroup gives it. Call it
  // before any thread is started, since it may change the cgroup namespace.
  static Result<ScopeBoundary> open(const Scope& scope);

  const Scope& scope() const { return scope_; }  // with the cgroup as a folder
  bool holds(const os::PinnedProcess& process) const;
  std::string describe() const;

 private:
  Scope scope_;
  std::optional<os::PinnedProcess> ancestor_;
  std::string cgroup_;  // as in /proc/PID/cgroup, and with a final slash
};

}  // namespace alloctrace::daemon

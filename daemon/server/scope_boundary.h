#pragma once

#include <optional>
#include <string>

#include "base/result.h"
#include "daemon/agent/policy.h"
#include "daemon/server/pinned_process.h"

namespace alloctrace::server {

// The daemon's scope, checked and held. Any thread may call it.
class ScopeBoundary {
 public:
  // A cgroup is a folder under /sys/fs/cgroup, or a path as /proc/PID/cgroup gives it.
  static Result<ScopeBoundary> open(const agent::Scope& scope);

  const agent::Scope& scope() const { return scope_; }  // with the cgroup as a folder
  bool holds(const PinnedProcess& process) const;
  std::string describe() const;

 private:
  agent::Scope scope_;
  std::optional<PinnedProcess> ancestor_;
  std::string cgroup_;  // as in /proc/PID/cgroup, and with a final slash
};

}  // namespace alloctrace::server

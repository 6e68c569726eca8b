#pragma once

#include <sys/types.h>

#include <optional>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::os {

// One process, held by a pidfd so that it cannot be confused with a later one of the same PID:
// whatever was learnt from the PID is true of this process if it has not ended afterwards.
class PinnedProcess {
 public:
  static Result<PinnedProcess> open(pid_t pid);
  PinnedProcess(pid_t pid, UniqueFd pidfd) : pid_(pid), fd_(std::move(pidfd)) {}

  pid_t pid() const { return pid_; }
  bool ended() const;

  // Whether this is `ancestor` or, by way of present parents, one of its descendants.
  bool descends_from(const PinnedProcess& ancestor) const;

 private:
  std::optional<PinnedProcess> parent() const;

  pid_t pid_;
  UniqueFd fd_;
};

}  // namespace alloctrace::os

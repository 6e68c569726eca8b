#pragma once

#include <sys/types.h>

#include <map>
#include <optional>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::os {

// Translates between our PIDs and those of a PID namespace at or below ours. One thread at a time
// may use it.
class PidNamespace {
 public:
  PidNamespace() = default;  // our own
  static Result<PidNamespace> of(pid_t pid);

  bool is_ours() const { return level_ == 0; }
  bool operator==(const PidNamespace& other) const { return inode_ == other.inode_; }

  // Each is empty for a process that the namespace does not hold. The second lists all processes
  // when it is first called.
  std::optional<pid_t> from_ours(pid_t pid) const;
  std::optional<pid_t> to_ours(pid_t pid);

 private:
  size_t level_ = 0;  // how far below ours
  UniqueFd file_;     // keeps the inode from passing to another
  ino_t inode_ = 0;
  std::optional<std::map<pid_t, pid_t>> ours_;
};

}  // namespace alloctrace::os

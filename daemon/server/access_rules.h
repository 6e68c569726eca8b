#pragma once

#include <sys/socket.h>

#include <optional>

#include "base/result.h"
#include "daemon/server/pinned_process.h"

namespace alloctrace::server {

// Who may use the API, and which processes they may capture. Any thread may call it.
class AccessRules {
 public:
  // With a `scope`, only that process and its descendants may be captured.
  explicit AccessRules(std::optional<PinnedProcess> scope) : scope_(std::move(scope)) {}

  pid_t scope_pid() const { return scope_ ? scope_->pid() : 0; }

  // Whether `peer` may use the API at all.
  static Result<ucred> admit(const std::optional<ucred>& peer);

  // The process that `peer` means by `pid`, if it may capture it.
  Result<PinnedProcess> admit_capture(const ucred& peer, pid_t pid) const;

 private:
  std::optional<PinnedProcess> scope_;
};

}  // namespace alloctrace::server

#include "daemon/server/access_rules.h"

#include <filesystem>

namespace alloctrace::server {
namespace {

// A client that the daemon cannot see has PID 0, for which /proc has no entry.
bool shares_pid_namespace(const ucred& peer) {
  std::error_code ignored;
  return std::filesystem::equivalent(fmt::format("/proc/{}/ns/pid", peer.pid), "/proc/self/ns/pid",
                                     ignored);
}

}  // namespace

Result<ucred> AccessRules::admit(const std::optional<ucred>& peer) {
  if (!peer) return fail(ErrorKind::kDenied, "the API is served only on the Unix socket");
  if (peer->uid != 0) {
    return fail(ErrorKind::kDenied, "only root may use alloctraced, and you are user {}; use sudo",
                peer->uid);
  }
  return *peer;
}

Result<PinnedProcess> AccessRules::admit_capture(const ucred& peer, pid_t pid) const {
  if (!shares_pid_namespace(peer)) {
    return fail(ErrorKind::kUnsupported,
                "the client is not in the daemon's PID namespace, so {} could mean another "
                "process; ask from the daemon's namespace, with the PID that is seen there",
                pid);
  }
  auto target = PinnedProcess::open(pid);
  if (!target || !scope_ || target->descends_from(*scope_)) return target;
  return fail(ErrorKind::kDenied,
              "process {} is outside the daemon's scope, which is process {} and its descendants{}",
              pid, scope_->pid(), scope_->ended() ? "; that process has ended" : "");
}

}  // namespace alloctrace::server

#include "daemon/access/access_rules.h"

#include <algorithm>

#include "os/process.h"

namespace alloctrace::daemon {
namespace {

constexpr std::string_view kRemedy = "use sudo, or join the daemon's access group";

// The IDs are those of the moment of connecting. Since then the peer may have run a program with
// file capabilities, so of its capabilities only the ambient ones count, which no exec can add.
Result<os::Tracer> tracer_of(const Peer& peer) {
  const auto now = os::read_credentials(peer.process->pid());
  if (!now || !now->in_our_user_namespace || peer.process->ended()) {
    return fail(ErrorKind::kUnsupported,
                "the client is not in the daemon's user namespace; ask from outside its container");
  }
  const bool unchanged = std::ranges::count(now->users, peer.user) == 3;
  return os::Tracer{peer.user, peer.group, unchanged ? now->ambient_capabilities : 0};
}

Error not_yours_error(pid_t pid) {
  return {ErrorKind::kDenied,
          fmt::format("you have no process {}; for another user's, {}", pid, kRemedy)};
}

}  // namespace

Grant::State Grant::state() const {
  const auto now = os::read_credentials(process_->pid());
  const uint32_t image = image_of_(process_->pid());
  // A process stops being traced, and gives up its memory, a moment before it has ended.
  if (!now || (image == 0 && image_ != 0) || process_->ended()) return State::kEnded;
  return image == image_ && os::check_ptrace(tracer_, *now) ? State::kValid : State::kRevoked;
}

bool AccessRules::is_privileged(const Peer& peer) const {
  const gid_t group = group_;
  return peer.user == 0 || peer.group == group ||
         std::ranges::count(peer.supplementary_groups, group) > 0;
}

Result<os::PidNamespace> AccessRules::pid_namespace_of(const Caller& caller) {
  const auto& client = caller.peer.process;
  Result<os::PidNamespace> pids =
      client ? os::PidNamespace::of(client->pid()) : fail(ErrorKind::kNotFound, "it has no PID");
  if (!pids || client->ended()) {
    return fail(ErrorKind::kUnsupported,
                "the daemon cannot see the client's PID namespace; run the daemon in the host's "
                "(--pid=host, or hostPID), or ask from inside its container");
  }
  if (caller.privileged) return pids;
  return tracer_of(caller.peer).and_then([&](const os::Tracer&) { return std::move(pids); });
}

Result<pid_t> AccessRules::translate(const Caller& caller, os::PidNamespace& pids, pid_t named) {
  if (const auto pid = pids.to_ours(named)) return *pid;
  if (!caller.privileged) return fail(not_yours_error(named));
  return fail(ErrorKind::kNotFound, "no such process in the client's PID namespace: {}", named);
}

// Yama leaves a client at most its own descendants, and the dead are nobody's. Nor is it known
// which PID namespace they were in.
bool AccessRules::may_see_ended(const Caller& caller,
                                const std::optional<proto::Postmortem::Owner>& owner) {
  return caller.privileged ||
         (owner && owner->user() == caller.peer.user && owner->group() == caller.peer.group &&
          os::read_yama_scope() == 0 && caller.peer.process &&
          os::shares_our_namespace(caller.peer.process->pid(), "pid"));
}

Result<Authorization> AccessRules::authorize(const Caller& caller, pid_t pid) const {
  const auto pids = pid_namespace_of(caller);
  if (!pids) return fail(pids.error());
  const auto process = os::PinnedProcess::open(pid).map([](os::PinnedProcess&& pinned) {
    return std::make_shared<const os::PinnedProcess>(std::move(pinned));
  });
  if (caller.privileged)
    return process.map([](const auto& pinned) { return Authorization{pinned}; });

  const auto tracer = tracer_of(caller.peer);
  if (!tracer) return fail(tracer.error());
  const std::optional<pid_t> named = pids->from_ours(pid);
  const Error not_yours = not_yours_error(named.value_or(pid));
  if (!process || !named) return fail(not_yours);
  Grant grant(*process, *tracer, image_of_);  // before the credentials: an exec then voids it
  const auto target = os::read_credentials(pid);
  if (!target || !os::belongs_to(*target, *tracer) || (*process)->ended()) return fail(not_yours);

  const Status allowed = os::check_ptrace(*tracer, *target).and_then([&] {
    const int scope = os::read_yama_scope();
    // A TCP socket may have been passed to an ancestor, so its holder's descendants do not count.
    return os::check_yama(
        scope, *target,
        scope == 1 && !caller.over_tcp && (*process)->descends_from(*caller.peer.process));
  });
  if (!allowed) {
    return fail(ErrorKind::kDenied, "process {} {}, so you could not ptrace it; {}", *named,
                allowed.error().message, kRemedy);
  }
  return Authorization{*process, std::move(grant)};
}

}  // namespace alloctrace::daemon

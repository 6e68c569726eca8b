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

Status AccessRules::check_namespaces(const Caller& caller) {
  const auto& client = caller.peer.process;
  if (!client || !os::shares_our_namespace(client->pid(), "pid") || client->ended()) {
    return fail(ErrorKind::kUnsupported,
                "the client is not in the daemon's PID namespace, so its PIDs mean other "
                "processes; ask from the daemon's namespace, with the PID that is seen there");
  }
  return caller.privileged ? Status() : tracer_of(caller.peer).map([](const os::Tracer&) {});
}

// Yama leaves a client at most its own descendants, and the dead are nobody's.
bool AccessRules::may_see_ended(const Caller& caller,
                                const std::optional<proto::Postmortem::Owner>& owner) {
  return caller.privileged || (owner && owner->user() == caller.peer.user &&
                               owner->group() == caller.peer.group && os::read_yama_scope() == 0);
}

Result<Authorization> AccessRules::authorize(const Caller& caller, pid_t pid) const {
  if (const Status comparable = check_namespaces(caller); !comparable)
    return fail(comparable.error());
  const auto process = os::PinnedProcess::open(pid).map([](os::PinnedProcess&& pinned) {
    return std::make_shared<const os::PinnedProcess>(std::move(pinned));
  });
  if (caller.privileged)
    return process.map([](const auto& pinned) { return Authorization{pinned}; });

  const auto tracer = tracer_of(caller.peer);
  if (!tracer) return fail(tracer.error());
  const Error not_yours{
      ErrorKind::kDenied,
      fmt::format("you have no process {}; for another user's, {}", pid, kRemedy)};
  if (!process) return fail(not_yours);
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
    return fail(ErrorKind::kDenied, "process {} {}, so you could not ptrace it; {}", pid,
                allowed.error().message, kRemedy);
  }
  return Authorization{*process, std::move(grant)};
}

}  // namespace alloctrace::daemon

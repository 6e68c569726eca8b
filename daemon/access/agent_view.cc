#include "daemon/access/agent_view.h"

#include <algorithm>
#include <map>

namespace alloctrace::daemon {
namespace {

constexpr int kDumpAttempts = 3;

using Authorizations = std::map<pid_t, Authorization>;

Result<Authorizations> authorize_all(Agent& agent, const AccessRules& access,
                                     const Caller& caller) {
  if (const auto pids = AccessRules::pid_namespace_of(caller); !pids) return fail(pids.error());
  Authorizations authorizations;
  for (const proto::WatchedProcess& process : agent.processes()) {
    const auto pid = static_cast<pid_t>(process.pid());
    if (auto authorized = access.authorize(caller, pid))
      authorizations.emplace(pid, *std::move(authorized));
  }
  return authorizations;
}

Result<proto::Recording> dump_these(Agent& agent, const std::vector<pid_t>& pids) {
  if (!pids.empty()) return agent.dump(pids, /*with_regions=*/false);
  return fail(ErrorKind::kNotFound, "the daemon watches no process that you may see");
}

// An image that has been replaced is not the one that was checked.
bool holds_replaced_image(const proto::Recording& recording) {
  return std::ranges::count(recording.processes(), proto::Process::FATE_REPLACED,
                            &proto::Process::fate) > 0;
}

}  // namespace

Result<proto::ProcessList> list_visible(Agent& agent, const AccessRules& access,
                                        const Caller& caller) {
  const auto authorizations =
      caller.privileged ? Authorizations() : authorize_all(agent, access, caller);
  if (!authorizations) return fail(authorizations.error());
  const auto pids = AccessRules::pid_namespace_of(caller);
  proto::ProcessList list;
  list.set_restricted(!caller.privileged);
  // Asked anew, so that each row is read while its grant holds.
  for (proto::WatchedProcess& process : agent.processes()) {
    const auto authorized = authorizations->find(static_cast<pid_t>(process.pid()));
    if (caller.privileged ||
        (authorized != authorizations->end() && authorized->second.is_still_valid())) {
      process.set_pid(pids ? pids->from_ours(static_cast<pid_t>(process.pid())).value_or(0) : 0);
      *list.add_processes() = std::move(process);
    }
  }
  return list;
}

Result<proto::Recording> dump_visible(Agent& agent, const AccessRules& access, const Caller& caller,
                                      const std::optional<std::set<pid_t>>& only) {
  if (caller.privileged && only) return dump_these(agent, {only->begin(), only->end()});
  std::vector<pid_t> pids;
  if (caller.privileged) {
    for (const auto& process : agent.processes()) pids.push_back(static_cast<pid_t>(process.pid()));
    return dump_these(agent, pids);
  }
  auto authorizations = authorize_all(agent, access, caller);
  if (!authorizations) return fail(authorizations.error());
  std::erase_if(*authorizations,
                [&](const auto& entry) { return only && !only->contains(entry.first); });
  // Processes share a recording's stacks and frames, so one cannot be cut out of it afterwards.
  for (int attempt = 0; attempt < kDumpAttempts; ++attempt) {
    pids.clear();
    for (const auto& [pid, authorization] : *authorizations) pids.push_back(pid);
    auto recording = dump_these(agent, pids);
    const size_t revoked = std::erase_if(
        *authorizations, [](const auto& entry) { return !entry.second.is_still_valid(); });
    if (!recording || (revoked == 0 && !holds_replaced_image(*recording))) return recording;
  }
  return fail(ErrorKind::kLimit,
              "your processes kept ending or changing during the dump; try again, or name one");
}

Result<proto::Recording> dump_authorized(Agent& agent, const Authorization& authorization) {
  const pid_t pid = authorization.process->pid();
  if (!agent.watches(pid)) {
    return fail(ErrorKind::kNotFound,
                "the daemon does not watch process {}; `alloctrace ps` says why, and `alloctrace "
                "capture` may still trace it",
                pid);
  }
  auto recording = dump_these(agent, {pid});
  if (!authorization.grant) return recording;
  if (authorization.is_still_valid() && !(recording && holds_replaced_image(*recording)))
    return recording;
  return fail(ErrorKind::kDenied,
              "process {} ended, ran another program or changed its privileges during the dump, so "
              "that is withheld",
              pid);
}

}  // namespace alloctrace::daemon

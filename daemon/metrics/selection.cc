#include "daemon/metrics/selection.h"

namespace alloctrace::daemon {

// The snapshot was taken before the check, so the grant must be for the image that it shows.
Result<Selection> Selection::narrow_to(const Caller& caller, const AccessRules& access,
                                       const MetricsSnapshot& snapshot) const {
  Selection own = *this;
  if (!caller.privileged || (pid && !caller.over_tcp)) {
    auto pids = AccessRules::pid_namespace_of(caller);
    if (!pids) return fail(pids.error());
    // A browser has its PIDs from the pages, which show the daemon's.
    if (pid && !caller.over_tcp) own.pid = pids->to_ours(static_cast<pid_t>(*pid));
    if (pid && !own.pid) return fail(nothing_found().error());
  }
  if (caller.privileged) return own;
  std::set<uint32_t> granted;
  for (const ProcessMetrics& process : snapshot.processes) {
    if (!own.has(process)) continue;
    const auto authorized = access.authorize(caller, static_cast<pid_t>(process.row.pid()));
    if (authorized && authorized->grant->image() == process.image && authorized->is_still_valid()) {
      granted.insert(process.image);
    }
  }
  own.images = std::move(granted);
  return own;
}

}  // namespace alloctrace::daemon

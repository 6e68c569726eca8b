#include "daemon/metrics/selection.h"

namespace alloctrace::daemon {

// The snapshot was taken before the check, so the grant must be for the image that it shows.
Result<Selection> Selection::narrow_to(const Caller& caller, const AccessRules& access,
                                       const MetricsSnapshot& snapshot) const {
  if (!caller.privileged || (pid && !caller.over_tcp)) {
    if (const Status comparable = AccessRules::check_namespaces(caller); !comparable) {
      return fail(comparable.error());
    }
  }
  if (caller.privileged) return *this;
  std::set<uint32_t> granted;
  for (const ProcessMetrics& process : snapshot.processes) {
    if (!has(process)) continue;
    const auto authorized = access.authorize(caller, static_cast<pid_t>(process.row.pid()));
    if (authorized && authorized->grant->image() == process.image && authorized->is_still_valid()) {
      granted.insert(process.image);
    }
  }
  return Selection{pid, service, std::move(granted)};
}

}  // namespace alloctrace::daemon

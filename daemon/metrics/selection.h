#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "base/result.h"
#include "base/text.h"
#include "daemon/access/access_rules.h"
#include "daemon/metrics/metrics_snapshot.h"

namespace alloctrace::daemon {

// The processes that a request is about.
struct Selection {
  std::optional<uint32_t> pid;
  std::optional<std::string> service;
  std::optional<std::set<uint32_t>> images;  // those that an ordinary user may see
  bool all_stacks = false;

  bool is_default() const { return !pid && !service && !images && !all_stacks; }
  bool has(const Labels& labels) const { return !service || labels.service == *service; }
  bool has(const ProcessMetrics& process) const {
    return has(process.labels) && (!pid || process.row.pid() == *pid) &&
           (!images || images->contains(process.image));
  }

  // The part of it that the caller may see, with `pid` as the daemon knows it.
  Result<Selection> narrow_to(const Caller& caller, const AccessRules& access,
                              const MetricsSnapshot& snapshot) const;

  // Whether it includes the processes that have ended.
  bool has_history() const { return !pid && !images; }

  // The answer when it has no process. It is the same for a PID that is free and for one that is
  // somebody else's.
  Status nothing_found() const {
    if (!pid && !service) return {};
    return fail(ErrorKind::kNotFound, "the daemon watches no process{}{}{}",
                pid ? fmt::format(" {}", *pid) : "",
                service ? fmt::format(" of the service '{}'", printable(*service)) : "",
                images ? " that you may see" : "");
  }
};

}  // namespace alloctrace::daemon

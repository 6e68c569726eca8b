// What the agent knows, cut down to what one caller may see.
#pragma once

#include <optional>
#include <set>

#include "base/result.h"
#include "daemon/access/access_rules.h"
#include "daemon/agent/agent.h"
#include "proto/api.pb.h"

namespace alloctrace::daemon {

Result<proto::ProcessList> list_visible(Agent& agent, const AccessRules& access,
                                        const Caller& caller);

// With `only`, of no other processes than those.
Result<proto::Recording> dump_visible(Agent& agent, const AccessRules& access, const Caller& caller,
                                      const std::optional<std::set<pid_t>>& only = {});

Result<proto::Recording> dump_authorized(Agent& agent, const Authorization& authorization);

}  // namespace alloctrace::daemon

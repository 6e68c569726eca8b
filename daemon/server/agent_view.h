// What the agent knows, cut down to what one caller may see.
#pragma once

#include "base/result.h"
#include "daemon/agent/agent.h"
#include "daemon/server/access_rules.h"
#include "proto/api.pb.h"

namespace alloctrace::server {

Result<proto::ProcessList> list_visible(agent::Agent& agent, const AccessRules& access,
                                        const Caller& caller);

Result<proto::Recording> dump_visible(agent::Agent& agent, const AccessRules& access,
                                      const Caller& caller);

Result<proto::Recording> dump_admitted(agent::Agent& agent, const Admission& admission);

}  // namespace alloctrace::server

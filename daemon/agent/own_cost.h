#pragma once

#include "proto/agent.pb.h"

namespace alloctrace::daemon {

// Sets the CPU time and the memory of this process and its children together.
void measure_own_cost(proto::AgentStatus& status);

}  // namespace alloctrace::daemon

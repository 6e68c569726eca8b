// A process as `alloctrace ps` and the metrics show it.
#pragma once

#include <cstdint>

#include "model/continuous_profile.h"
#include "proto/agent.pb.h"

namespace alloctrace::daemon {

void describe_identity(const proto::Process& facts, proto::WatchedProcess& row);

// On the ingest thread.
void describe_heap(model::ContinuousProfile& continuous, uint64_t least_growth_bytes,
                   proto::WatchedProcess& row);

}  // namespace alloctrace::daemon

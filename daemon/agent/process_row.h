// A process as `alloctrace ps`, the metrics and the pages show it.
#pragma once

#include <cstdint>

#include "model/continuous_profile.h"
#include "proto/agent.pb.h"

namespace alloctrace::daemon {

void describe_identity(const proto::Process& facts, proto::WatchedProcess& row);

// On the ingest thread. The row has its anonymous_bytes, which bound the estimates.
void describe_heap(model::ContinuousProfile& continuous, uint64_t least_growth_bytes,
                   proto::WatchedProcess& row);

// The mean bytes between the samples of its heap.
uint64_t sample_bytes_of(const proto::Process& facts);

}  // namespace alloctrace::daemon

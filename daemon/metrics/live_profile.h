// Sums the agent's stacks into the samples that Parca, Alloy and Pyroscope expect.
// report/pprof/profile_writer.h encodes them.
#pragma once

#include <string>

#include "base/result.h"
#include "daemon/metrics/heap_history.h"
#include "daemon/metrics/profile_limiter.h"
#include "daemon/metrics/selection.h"
#include "proto/gzip.h"

namespace alloctrace::daemon {

// As in Go, the first two differ only in the sample type that is shown first.
enum class ProfileKind { kHeap, kAllocs, kResident };

// In gzip's format. With `before`, the change since then. It is an error (kNotFound) if a PID or a
// service is selected that is in neither. Only the whole host's, with no `before`, is limited.
Result<std::string> write_live_profile(ProfileKind kind, const Selection& selection,
                                       const StackFigureSet& now, const StackFigureSet* before,
                                       proto::Effort effort, ProfileLimiter& limiter);

}  // namespace alloctrace::daemon

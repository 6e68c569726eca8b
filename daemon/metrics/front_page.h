#pragma once

#include <string>

#include "base/result.h"
#include "daemon/metrics/metrics_snapshot.h"
#include "daemon/metrics/selection.h"
#include "proto/dumps.pb.h"

namespace alloctrace::daemon {

// The page at /: services, processes and dumps. It has no script, and its links are relative, so
// that it works behind a proxy.
std::string write_front_page(const MetricsSnapshot& snapshot, const Selection& selection,
                             const Result<proto::DumpList>& dumps);

}  // namespace alloctrace::daemon

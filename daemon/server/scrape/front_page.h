#pragma once

#include <string>

#include "base/result.h"
#include "daemon/agent/meter/reading.h"
#include "daemon/server/scrape/selection.h"
#include "proto/dumps.pb.h"

namespace alloctrace::server {

// The page at /: services, processes and dumps. It has no script, and its links are relative, so
// that it works behind a proxy.
std::string write_front_page(const agent::Reading& reading, const Selection& selection,
                             const Result<proto::DumpList>& dumps);

}  // namespace alloctrace::server

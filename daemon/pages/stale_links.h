// Where a link leads once its process has ended or its dump is gone.
#pragma once

#include <string_view>

#include "daemon/metrics/selection.h"
#include "daemon/pages/error_page.h"
#include "daemon/pages/host_listing.h"

namespace alloctrace::daemon {

// For a selection that has no running process. The dump of that process's death, or null.
const proto::Dump* find_dump_of_death(const HostListing& host, const Selection& selection);
Alternatives alternatives_to_process(const HostListing& host, const Selection& selection);

Alternatives alternatives_to_dump(const HostListing& host, std::string_view id);

}  // namespace alloctrace::daemon

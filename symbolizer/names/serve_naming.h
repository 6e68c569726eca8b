#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "symbolizer/worker.h"

namespace alloctrace::symbolizer {

// Runs in the worker: answers a proto::NamingRequest with a proto::NamingReply. `fd` is -1
// when a module is named from its build ID alone.
Result<std::string> serve_naming(std::string_view request, int fd, const FileProvider& parent);

}  // namespace alloctrace::symbolizer

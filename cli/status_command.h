#pragma once

#include <optional>
#include <string>

#include "base/result.h"

namespace alloctrace::cli {

// What `alloctrace status` prints. `socket` is the value of --socket. It succeeds only when a
// daemon answers, and a daemon answers only once it can trace.
Result<std::string> describe_status(const std::optional<std::string>& socket, bool json);

}  // namespace alloctrace::cli

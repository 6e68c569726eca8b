#pragma once

#include <functional>

#include "base/result.h"
#include "daemon/config/config.h"

namespace alloctrace::daemon {

// Reads the config file again, and applies the flags to it.
using ConfigSource = std::function<Result<Config>()>;

// Serves until SIGTERM or SIGINT. Call it before any thread is started. Returns the exit status.
int run_daemon(const Config& config, const ConfigSource& reload);

}  // namespace alloctrace::daemon

#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/result.h"
#include "daemon/agent/options.h"
#include "daemon/server/unix_socket.h"

namespace alloctrace::server {

struct DaemonOptions {
  std::string socket_path = kDefaultSocketPath;
  std::string state_dir = "/var/lib/alloctrace";
  std::optional<pid_t> scope_pid;
  std::string log_level = "info";  // as spdlog names them
  agent::EngineOptions engine;
};

// Serves until SIGTERM or SIGINT. Call it before any thread is started. Returns the exit status.
int run_daemon(const DaemonOptions& options);

}  // namespace alloctrace::server

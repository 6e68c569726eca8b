#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "api/daemon_client.h"
#include "base/process_selection.h"
#include "base/result.h"

namespace alloctrace::cli {

// The processes that the selection matches, parents before their children, and never this one. With
// a daemon, a name, unit or container matches only what that lists. An error if there is none.
Result<std::vector<pid_t>> find_processes(const ProcessSelection& selection,
                                          const api::DaemonClient* daemon = nullptr);

// For a command that takes only one.
Result<pid_t> find_one_process(const ProcessSelection& selection);

// "nginx (PID 4242)"
std::string describe_process(pid_t pid);

}  // namespace alloctrace::cli

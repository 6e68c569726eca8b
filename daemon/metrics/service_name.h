#pragma once

#include <string>

#include "proto/recording.pb.h"

namespace alloctrace::daemon {

// The container, else the systemd service, else the program's file name. The first two are taken
// from `placed`, which is the process itself or the ancestor whose cgroup stands in for its own.
std::string service_name(const proto::Process& process, const proto::Process& placed);

}  // namespace alloctrace::daemon

#pragma once

#include <sys/types.h>

#include <string>

namespace alloctrace::cli {

// "NAME.PID.TIME.alloctrace", safe in a shell whatever the process calls itself. A `pid` of 0 is
// left out.
std::string default_output(std::string name, pid_t pid);

}  // namespace alloctrace::cli

#pragma once

#include <string>
#include <vector>

namespace alloctrace::testing {

// Runs `command` under ptrace, and sends it SIGKILL just before its step of that number, counted
// from 0. A step is a ptrace or pwrite call in any of its threads: those are how it changes another
// process. Returns the status as a shell gives it, which is its own if it had fewer steps.
int kill_at_step(const std::vector<std::string>& command, int step);

}  // namespace alloctrace::testing

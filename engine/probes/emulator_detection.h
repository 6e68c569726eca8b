// Some programs copy or translate another's code. They would copy a probe's breakpoint too, and
// running that copy kills the process with SIGTRAP. They are known by their files' names.
#pragma once

#include <string>
#include <vector>

#include "model/events.h"

namespace alloctrace::engine {

// Why a process with this code must have no probes; empty if it may.
std::string emulator_problem(const std::vector<model::CodeRef>& code);

}  // namespace alloctrace::engine

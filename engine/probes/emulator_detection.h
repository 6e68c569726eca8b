// Programs such as valgrind run a translation of another's code. They would translate a probe's
// breakpoint too, and the program would then die of SIGTRAP.
#pragma once

#include <string>
#include <vector>

#include "model/events.h"

namespace alloctrace::engine {

// Why a process with this code must have no probes; empty if it may.
std::string emulator_problem(const std::vector<model::CodeRef>& code);

}  // namespace alloctrace::engine

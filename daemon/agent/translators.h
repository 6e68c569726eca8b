// Programs such as valgrind run a translation of another's code. They would translate a probe's
// breakpoint too, and the program would then die of SIGTRAP.
#pragma once

#include <string>
#include <vector>

#include "daemon/model/events.h"

namespace alloctrace::agent {

// Why a process with this code must have no probes; empty if it may.
std::string translator_problem(const std::vector<model::CodeRef>& code);

}  // namespace alloctrace::agent

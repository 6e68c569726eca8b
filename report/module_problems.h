#pragma once

#include <string>
#include <vector>

#include "report/table/views.h"

namespace alloctrace::report {

// Sentences on why modules in the stacks of `processes` have fewer names, lines or inlined calls
// than they should. A file that is merely stripped has no problem.
std::vector<std::string> module_problems(const proto::Recording& recording,
                                         const Processes& processes);

// The same for the language runtimes whose frames could not be read.
std::vector<std::string> runtime_problems(const proto::Recording& recording,
                                          const Processes& processes);

}  // namespace alloctrace::report

// Whether a recording holds all that a limit is about.
#pragma once

#include <vector>

#include "report/errors/error_list.h"
#include "report/warnings.h"

namespace alloctrace::check {

// Why the table's total, or that of its base, may not be the program's. Empty if it is.
std::vector<report::Warning> find_gaps(const report::Table& table);
std::vector<report::Warning> find_gaps(const report::ErrorList& list);

}  // namespace alloctrace::check

// What it means that a view has nothing in it.
#pragma once

#include <optional>
#include <string>

#include "report/table/table.h"

namespace alloctrace::report {

// The bytes that a sampled view stays below, at 95%, if it has no sample. Nothing if it is exact.
std::optional<Sum> bound_without_samples(const proto::Recording& recording,
                                         const Processes& processes, View view);

// Whether any heap figure could have been seen.
bool follows_a_heap(const Processes& processes);

// For a table without rows: why, and what to try.
std::string explain_empty(const Table& table);

}  // namespace alloctrace::report

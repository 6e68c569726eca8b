// The objects that the report, its processes and its stacks have in common.
#pragma once

#include <cstdint>
#include <string>

#include "report/json/writer.h"
#include "report/table/breakdowns.h"

namespace alloctrace::report::json {

std::string standard_error(const Figures& figures);

// In a comparison, the difference and both sides.
Object sides_object(const Table& table, const Figures& figures, const Figures& base_figures);
std::string totals_json(const proto::Recording& recording, const Processes& processes);

Object frame_object(const Table& table, uint32_t index);

std::string leak_account_json(const LeakAccount& account);
std::string leaks_json(const Table& table, const Processes& processes);

}  // namespace alloctrace::report::json

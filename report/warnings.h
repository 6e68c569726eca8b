#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "report/table/table.h"

// What a report cannot vouch for.
namespace alloctrace::report {

struct Warning {
  std::string_view kind;  // a stable key, listed in docs/reports.md
  std::string message;
};

// The gravest first.
std::vector<Warning> find_warnings(const proto::Recording& recording, const Processes& processes);

// Those, then what concerns the table's view, its base and its filters.
std::vector<Warning> find_warnings(const Table& table);

// The calls of `processes` that never reached the ledger.
uint64_t lost_events(const proto::Recording& recording, const Processes& processes);

}  // namespace alloctrace::report

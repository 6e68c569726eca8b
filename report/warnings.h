#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "report/table/table.h"

// What makes a report's figures doubtful.
namespace alloctrace::report {

struct Warning {
  std::string_view kind;  // a stable key, listed in docs/reports.md
  std::string message;

  bool leaves_figures_in_doubt() const;
  bool is_of_names() const { return kind == "names"; }
  bool is_of_filters() const { return kind == "filtered"; }
  bool affects(const Table& table) const;
};

// The gravest first.
std::vector<Warning> find_warnings(const Table& table);

// The calls of `processes` that never reached the heap tracker.
uint64_t lost_events(const proto::Recording& recording, const Processes& processes);

}  // namespace alloctrace::report

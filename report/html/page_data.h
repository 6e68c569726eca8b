// The page's data. Its shape is private to the scripts in page/, which ship in the same file.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "report/errors/error_list.h"
#include "report/html/stack_tree.h"
#include "report/json/writer.h"

namespace alloctrace::report {

// One view: its rows, its totals and its warnings.
Json table_data(const Table& table, StackTree& tree);

// Some rows of a table, each split by the lines and the processes that were merged into it.
Json rows_data(const Table& table, std::span<const Row* const> rows, StackTree& tree);

// Both tables are in bytes, and have no base.
Json chart_data(const Table& spacetime, const Table& peak, StackTree& tree);

Json error_data(const ErrorList& list);

// Nothing for a process that is running, or that ended as it meant to.
std::optional<std::string> death_of(const proto::Process& process);

}  // namespace alloctrace::report

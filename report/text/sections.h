// The sections of the text report.
#pragma once

#include "report/errors/error_list.h"
#include "report/phrases.h"
#include "report/table/coverage.h"
#include "report/text/page.h"

namespace alloctrace::report {

// What a row is: "stack", or what stacks are grouped by.
std::string_view row_noun(const Table& table);

// The depths of the `count` frames that say the most about a row, and of those that --focus
// matched, in order. At `divergence` it differs from a similar row, or that is 0.
std::vector<size_t> choose_frames(const Table& table, const Row& row, size_t count,
                                  size_t divergence);

// The program's own functions in a row, apart from those at `depths`. Innermost first.
std::vector<std::string> other_own_functions(const Table& table, const Row& row,
                                             const std::vector<size_t>& depths);

// "grow < load < ... < main", in at most `columns` characters.
std::string one_line_stack(const Table& table, const Row& row, size_t columns);

// Parts of the overview.
void write_main_totals(const Table& table, Page& page);
void write_totals(const Table& table, Page& page);
void write_memory_breakdowns(const Table& table, bool whole, Page& page);
void write_outside_heap(const Table& table, bool whole, Page& page);
void write_rising(const Table& table, bool whole, Page& page);
void write_leak_summary(const Table& table, Page& page);

// What was traced and how, in a few lines. `options.details` adds the coverage, the totals of every
// view and the parts of the RSS.
void write_overview(const Table& table, const Coverage& coverage, const Options& options,
                    Page& page);

// The largest rows, abridged to about `lines` lines.
void write_abridged_rows(const Table& table, size_t lines, Page& page);
void write_whole_rows(const Table& table, size_t count, Page& page);

// The first `top` errors, each whole; without it, a few that are abridged.
void write_error_rows(const ErrorList& list, std::optional<size_t> top, Page& page);

}  // namespace alloctrace::report

// The sections of the text report.
#pragma once

#include "report/phrases.h"
#include "report/table/coverage.h"
#include "report/text/page.h"

namespace alloctrace::report {

// What a row is: "stack", or what stacks are grouped by.
std::string_view row_noun(const Table& table);

// The depths of the `count` frames that say the most about a row, in order. At `divergence` it
// differs from a similar row, or that is 0.
std::vector<size_t> choose_frames(const Table& table, const Row& row, size_t count,
                                  size_t divergence);

// "grow < load < ... < main", in at most `columns` characters.
std::string one_line_stack(const Table& table, const Row& row, size_t columns);

// Parts of the overview.
void write_memory_breakdowns(const Table& table, bool whole, Page& page);
void write_outside_heap(const Table& table, bool whole, Page& page);
void write_rising(const Table& table, bool whole, Page& page);
void write_leak_summary(const Table& table, Page& page);

// Warnings, what was traced and how, and the totals of every view.
void write_overview(const Table& table, const Coverage& coverage, bool whole, Page& page);

// The largest rows, abridged to about `lines` lines.
void write_abridged_rows(const Table& table, size_t lines, Page& page);
void write_whole_rows(const Table& table, size_t count, Page& page);

}  // namespace alloctrace::report

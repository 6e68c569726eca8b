#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "report/table/display_stacks.h"
#include "report/table/heap_peak.h"
#include "report/table/views.h"

namespace alloctrace::report {

// What one recorded stack of one process adds to a row.
struct Part {
  const proto::Process* process = nullptr;
  const proto::Usage* usage = nullptr;
  Figures figures;
  // For stack_at(), in the table's recording. Of a base, it is not usage->stack().
  uint32_t stack = 0;
};

// All that reads as the same stack.
struct Row {
  DisplayStack stack;       // of its largest part
  std::vector<Part> parts;  // largest first
  Figures figures;          // exact
  Sum value = 0;            // what is shown: see Scale

  // The same of the earlier side, in a table that compares. Either side may have no parts.
  std::vector<Part> base_parts;
  Figures base_figures;
  Sum base_value = 0;

  Change change() const { return static_cast<Change>(value) - static_cast<Change>(base_value); }
  const Part& largest_part() const { return parts.empty() ? base_parts.front() : parts.front(); }
};

// How figures become the integers that every format shows. Spacetime is rounded up, row by row,
// to a step that suits the run; all else is left as it is.
struct Scale {
  Sum step = 1;
  int exponent = 0;  // a value of 1 is ten to this power of the unit

  Sum apply(Sum figure) const { return step == 1 ? figure : (figure + step - 1) / step; }
};

// An earlier recording. Its stacks have been appended to those of the table's recording, so that
// both are named alike.
struct Base {
  const proto::Recording& recording;
  Processes processes;
  uint32_t first_stack = 0;
};

// Rows that a table counts without spelling them out.
struct Omitted {
  size_t rows = 0;
  Figures figures;
  Change change = 0;
};

// One view of a recording, ranked. Every format is written from this, so none can disagree with
// another. It refers to the recording and to its stacks.
struct Table {
  const proto::Recording& recording;
  const DisplayStacks& stacks;
  Processes processes;
  View view;
  Unit unit;

  // Largest change() first, so what shrank is last; ties by the other unit, then by name.
  std::vector<Row> rows;
  Figures figures;
  Scale scale;
  Sum total = 0;  // of the rows' values

  size_t row_count = 0;  // with those that were omitted, which every total includes
  Omitted omitted;       // in a comparison, those that grew
  Omitted omitted_shrunk;

  std::optional<uint64_t> age_ns;  // of stale heap figures

  const Base* base = nullptr;
  Figures base_figures;
  Sum base_total = 0;
  std::optional<uint64_t> base_age_ns;

  Figures left_out;  // by --focus and --ignore
  Figures base_left_out;

  // In the peak view. Parts may point into them.
  std::shared_ptr<const HeapPeak> peak;
  std::shared_ptr<const HeapPeak> base_peak;

  // Whether rows have an earlier side: a base, or the time when growth began.
  bool compares() const { return base != nullptr || view == View::kGrowth; }
  Change change() const { return static_cast<Change>(total) - static_cast<Change>(base_total); }
};

// The table spells out the first `most_rows` rows and, if it compares, as many of the last.
Result<Table> build_table(const proto::Recording& recording, const DisplayStacks& stacks,
                          const Processes& processes, View view, Unit unit,
                          const Base* base = nullptr, size_t most_rows = SIZE_MAX);

// total_of() the table's processes, without another walk if it is the table's own view.
inline Figures unfiltered_total(const Table& table, View view) {
  return view == table.view ? Figures(table.figures) += table.left_out
                            : total_of(table.processes, view);
}

// The scale that `table` would have in `unit`. It has omitted no rows.
Scale choose_scale(const Table& table, Unit unit);

// Where the parts of a row differ although they read the same.
struct MergedDifferences {
  std::vector<bool> other_places;  // for each frame: some part has another line or module
  std::vector<std::string_view> entry_points;
};
MergedDifferences differences_of(const Table& table, const Row& row);

}  // namespace alloctrace::report

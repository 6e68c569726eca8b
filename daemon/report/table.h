#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "daemon/report/display_stacks.h"
#include "daemon/report/views.h"

namespace alloctrace::report {

// What one recorded stack of one process adds to a row.
struct Part {
  const proto::Process* process = nullptr;
  const proto::Usage* usage = nullptr;
  Figures figures;
};

// All that reads as the same stack.
struct Row {
  DisplayStack stack;       // of its largest part
  std::vector<Part> parts;  // largest first
  Figures figures;          // exact
  Sum value = 0;            // what is shown: see Scale
};

// How figures become the integers that every format shows. Spacetime is rounded up, row by row,
// to a step that suits the run; all else is left as it is.
struct Scale {
  Sum step = 1;
  int exponent = 0;  // a value of 1 is ten to this power of the unit

  Sum apply(Sum figure) const { return (figure + step - 1) / step; }
};

// One view of a recording, ranked. Every format is written from this, so none can disagree with
// another. It refers to the recording and to its stacks.
struct Table {
  const proto::Recording& recording;
  const DisplayStacks& stacks;
  Processes processes;
  View view;
  Unit unit;

  std::vector<Row> rows;  // largest first; ties by the other unit, then by name
  Figures figures;
  Scale scale;
  Sum total = 0;  // of the rows' values
};

Result<Table> build_table(const proto::Recording& recording, const DisplayStacks& stacks,
                          const Processes& processes, View view, Unit unit);

// The scale that `table` would have in `unit`.
Scale choose_scale(const Table& table, Unit unit);

// Where the parts of a row differ although they read the same.
struct Variety {
  std::vector<bool> other_places;  // for each frame: some part has another line or module
  std::vector<std::string_view> entry_points;
};
Variety variety_of(const Table& table, const Row& row);

}  // namespace alloctrace::report

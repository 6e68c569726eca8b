// The errors view: what `run --errors` found, whichever tool found it. Every format is written from
// an ErrorList.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "proto/memory_error.h"
#include "report/table/display_stacks.h"
#include "report/table/views.h"
#include "report/warnings.h"

namespace alloctrace::report {

struct ErrorStack {
  DisplayStack stack;
  std::string_view call;  // the function that was hooked or replaced, and is left out of `stack`
};

// Errors of one kind whose stacks read the same, in any process.
struct ErrorRow {
  const proto::MemoryError* first = nullptr;
  std::array<std::optional<ErrorStack>, proto::kErrorStacks> stacks;
  Processes processes;
  Sum count = 0;
  Sum bytes = 0;  // of a leak
};

// It refers to the recording.
struct ErrorList {
  // Of `options`, it heeds --focus, --ignore and --interpreter-frames.
  ErrorList(const proto::Recording& whole, Processes chosen, const Options& options);

  const proto::Recording& recording;
  Processes processes;
  DisplayStacks stacks;
  std::vector<ErrorRow> rows;  // as they were found, since the first often causes the rest
  size_t left_out = 0;         // by the filters
  Sum suppressed = 0;
  std::vector<Warning> warnings;

  // Whether there may be more errors where the tool would have found them.
  bool is_incomplete() const;
};

bool has_error_check(const Processes& processes);

// Then it has no other view.
bool is_from_memcheck(const proto::Recording& recording);

}  // namespace alloctrace::report

#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "report/table/table.h"

// How much of a table is on whole stacks and has names.
namespace alloctrace::report {

// A module with frames in the table that have no name.
struct UnnamedModule {
  const proto::Module* module = nullptr;
  proto::Frame::Unnamed reason{};  // of the first such frame in the ranking
  size_t frames = 0;
  bool matters = false;  // some are more than the code that starts a program
};

struct Coverage {
  // Parts of the table's figures.
  Figures complete;  // on stacks that reach their root
  Figures named;     // on stacks whose innermost frame, in the program's language, has a name

  size_t frames = 0;  // distinct recorded frames in the table
  size_t named_frames = 0;
  std::vector<UnnamedModule> unnamed_modules;  // by first appearance in the ranking

  Sum unmatched_frees = 0;
  Sum abandoned_calls = 0;
  Sum earlier_anonymous_bytes = 0;  // resident before the window began
};
Coverage coverage_of(const Table& table);

// Why frames of the module have no name, and how to get names. The advice may be empty.
std::string explain(const UnnamedModule& unnamed);
std::string advise(const UnnamedModule& unnamed);

}  // namespace alloctrace::report

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/report/table.h"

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
  Figures named;     // on stacks whose innermost frame has a name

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

// "sqlite3 (PID 12)", or "sqlite3 (PID 12, 1 in its namespace)".
std::string describe(const proto::Process& process);

// "sqlite3 (PID 12) and 3 other processes"
std::string describe_all(const Processes& processes);

// ": the problem", ready for a full stop.
std::string because(std::string_view problem);

// "1 block", "2,048 blocks"
std::string counted(Sum count, std::string_view noun);

}  // namespace alloctrace::report

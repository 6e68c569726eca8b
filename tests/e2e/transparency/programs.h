// The programs that tracing must not disturb.
#pragma once

#include <string>
#include <vector>

namespace alloctrace::testing {

enum class Heap {
  kTraced,       // every mode must trace it, or the comparison would prove nothing
  kMayBeSkipped  // a mode may step aside, as for a debugger
};

// Each prints "ready PID." and waits for a line of input, so that a tracer can attach to that
// process. It then does its work in the current folder.
struct Program {
  std::string name;
  std::vector<std::string> command;
  // What it must do untraced: end with this status, and write this text to an output or a file.
  int status = 0;
  std::string expected_text;
  Heap heap = Heap::kTraced;
  // Matches what differs between two untraced runs, beside the PID in "ready PID."
  std::string varying_pattern;
};

std::vector<Program> programs();

}  // namespace alloctrace::testing

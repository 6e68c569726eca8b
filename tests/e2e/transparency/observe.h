// Runs a program in one mode, and collects all that it did.
#pragma once

#include <map>
#include <string>

#include "tests/e2e/transparency/modes.h"
#include "tests/e2e/transparency/programs.h"

namespace alloctrace::testing {

// Text has the program's varying parts taken out. Binary files are as they were written.
struct Observation {
  int status = 0;
  std::string out;
  std::string err;
  std::map<std::string, std::string> files;  // by their path in the program's folder
};

// Fails the test if the tracer does, or if it leaves out a heap that it must trace.
Observation observe(const Program& program, const Mode& mode);

}  // namespace alloctrace::testing

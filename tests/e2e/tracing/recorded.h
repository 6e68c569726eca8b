// For the tests of `run`'s recorder.
#pragma once

#include <nlohmann/json.hpp>

#include "tests/e2e/tracing/traced.h"
#include "tests/support/programs.h"

namespace alloctrace::testing {

// The command that runs a scenario of fixtures/hooked_*.c.
inline Words hooked(const Words& words) { return Words{fixture("hooked")} + words; }

inline nlohmann::json json_of(const Traced& traced) {
  return nlohmann::json::parse(traced.report("json"));
}

}  // namespace alloctrace::testing

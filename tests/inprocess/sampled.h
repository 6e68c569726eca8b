#pragma once

#include <gmock/gmock.h>

#include "report/report.h"
#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {

using ::testing::HasSubstr;
using ::testing::Not;

inline const std::string kPreload = "LD_PRELOAD=" SAMPLER_LIBRARY;

// A block of more than 40 bytes is then sure to be sampled, and stands for itself alone.
inline const Words kEveryBlock{"--sampler", "--sample-bytes", "1"};

inline std::string rendered(const Traced& traced, report::Options options = {}) {
  options.columns = 10'000;
  return report::render(traced.recording, options).value();
}

}  // namespace alloctrace::testing

#pragma once

#include <array>
#include <cstdint>

#include "daemon/metrics/metrics_snapshot.h"
#include "daemon/metrics/symbolized_stack_cache.h"

namespace alloctrace::daemon {

// One sample of a profile.
struct SampleSum {
  // Alloy has room for four values: the count and bytes allocated, then those in use. A resident
  // profile uses the first two.
  using Values = std::array<int64_t, 4>;

  const Labels* labels;
  const NamedStack* stack;
  Values values{};
  bool subtracted = false;
  int64_t ever_allocated_bytes = 0;  // while `values` has only an increase
};

}  // namespace alloctrace::daemon

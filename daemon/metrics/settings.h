#pragma once

#include <cstddef>

namespace alloctrace::daemon {

// What bounds the number of series in /metrics.
struct MetricsSettings {
  size_t max_services = 100;
  size_t sites_per_service = 5;
};

}  // namespace alloctrace::daemon

#pragma once

#include <chrono>
#include <cstdint>

#include "engine/deaths/death.h"

namespace alloctrace::daemon {

// The [dumps] section of the configuration. A share, size or duration of 0 turns its trigger off.
struct DumpSettings : engine::DeathTriggers {
  using Duration = std::chrono::milliseconds;

  bool command_lines = true;

  double near_process_limit = 0.9;  // of RLIMIT_AS, RLIMIT_DATA or vm.max_map_count
  double near_cgroup_limit = 0.9;
  double pressure = 0.4;  // the share of time in which some task waited for memory
  Duration pressure_for = std::chrono::seconds(30);
  uint64_t size = 0;    // of a process's anonymous memory
  uint64_t growth = 0;  // of the same, within growth_within
  Duration growth_within = std::chrono::minutes(1);
  Duration check_interval = std::chrono::seconds(1);

  uint64_t burst = 3;  // dumps of like events that are all kept, before one in each rate_interval
  Duration rate_interval = std::chrono::minutes(10);

  uint64_t keep_size = uint64_t{1} << 30;  // 0: no limit
  Duration keep_for = std::chrono::days(30);
  Duration checkpoint_interval = std::chrono::minutes(5);
};

inline uint64_t nanoseconds_in(DumpSettings::Duration duration) {
  return static_cast<uint64_t>(std::chrono::nanoseconds(duration).count());
}

}  // namespace alloctrace::daemon

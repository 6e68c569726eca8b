#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "engine/options.h"

namespace alloctrace::daemon {

// A StartCaptureRequest whose values are all in range.
struct StartRequest {
  pid_t pid = 0;
  uint64_t sample_bytes = 0;
  std::optional<std::chrono::nanoseconds> duration;
  std::optional<std::chrono::nanoseconds> lease;
  std::vector<pid_t> more_pids;
  bool children = false;
  engine::HeapSourceChoice heap_source = engine::HeapSourceChoice::kAuto;
  std::optional<double> max_slowdown;  // as engine::parse_max_slowdown() gives it
};

// Takes protobuf's own JSON form, and values as the command line takes them: "2m", "64K".
Result<StartRequest> start_request_from_json(std::string_view body);
Result<StartRequest> start_request_from_protobuf(std::string_view body);

}  // namespace alloctrace::daemon

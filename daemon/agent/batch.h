#pragma once

#include <cstdint>
#include <functional>
#include <variant>
#include <vector>

#include "daemon/kernel/event_ring.h"
#include "daemon/kernel/side_band_record.h"
#include "daemon/model/events.h"

namespace alloctrace::agent {

// A side-band record whose file has been opened.
struct SideEvent {
  uint64_t time_ns = 0;
  uint32_t pid = 0;
  uint32_t thread = 0;
  std::variant<model::CodeMapping, kernel::Renamed, kernel::Forked, kernel::Exited,
               kernel::RecordsLost>
      what;
};

// Of events. They are walked and then copied, so they should fit in a core's own cache.
inline constexpr size_t kBatchBytes = size_t{120} << 10;

// A stretch of history with nothing missing: no later batch holds a cause of anything in it.
struct Batch {
  kernel::EventBatch events;
  std::vector<SideEvent> side_events;           // by time
  std::vector<std::function<void()>> commands;  // to run after the events
};

}  // namespace alloctrace::agent

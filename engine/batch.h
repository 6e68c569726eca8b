#pragma once

#include <cstdint>
#include <functional>
#include <variant>
#include <vector>

#include "model/events.h"
#include "sources/ebpf/event_ring.h"
#include "sources/ebpf/perf_record.h"

namespace alloctrace::engine {

// A side-band record whose file has been opened.
struct SideEvent {
  uint64_t time_ns = 0;
  uint32_t pid = 0;
  uint32_t thread = 0;
  std::variant<model::CodeMapping, ebpf::Renamed, ebpf::Forked, ebpf::Exited, ebpf::RecordsLost>
      what;
};

// Of events. They are walked and then copied, so they should fit in a core's own cache.
inline constexpr size_t kBatchBytes = size_t{120} << 10;

// A stretch of history with nothing missing: no later batch holds a cause of anything in it.
struct Batch {
  ebpf::EventBatch events;
  std::vector<SideEvent> side_events;           // by time
  std::vector<std::function<void()>> commands;  // to run after the events
};

}  // namespace alloctrace::engine

// How events are ordered.
//
// Two streams reach the engine. Events (abi/events.h) come through one ring, whose order is causal:
// a free is sent before the block is released, and an allocation after it is obtained. So they are
// never sorted. Task events (mappings of code, forks, renames, exits) come from one perf ring for
// each CPU, and are sorted by time.
//
// A stack can be located only if every mapping under it has been applied, and no later one. So the
// source cuts both streams at the same time, and ingest merges the two by time:
//
//   events:       malloc(t=10)                malloc(t=30) | free(t=50)
//   task events:                dlopen(t=20)               | dlopen(t=40)   held back
//                 <------------ one batch ---------------->
//
// The source reads the perf rings after the event ring, so the dlopen at 20 is at hand for the
// malloc at 30. It holds the one at 40 back, since an earlier event may still be in the ring. A
// command runs at the end of a batch, and so sees everything that happened before it was posted.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "engine/event_records.h"
#include "model/events.h"

namespace alloctrace::engine {

struct Renamed {
  std::string name;
  bool by_exec = false;
};

struct Forked {
  uint32_t parent_pid = 0;  // the record's own PID for a new thread
};

struct Exited {};

struct RecordsLost {
  uint64_t count = 0;
  uint64_t page_faults = 0;  // missed along with them
};

struct TaskEvent {
  uint64_t time_ns = 0;
  uint32_t pid = 0;
  uint32_t thread = 0;
  std::variant<model::CodeMapping, Renamed, Forked, Exited, RecordsLost> what;
};

// Of events. They are walked and then copied, so they should fit in a core's own cache.
inline constexpr size_t kBatchBytes = size_t{120} << 10;

// A stretch of history with nothing missing: no later batch holds a cause of anything in it.
struct Batch {
  EventRecords events;
  std::vector<TaskEvent> task_events;           // by time
  std::vector<std::function<void()>> commands;  // to run after the events
};

}  // namespace alloctrace::engine

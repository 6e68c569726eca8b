#pragma once

#include <optional>
#include <string>
#include <vector>

#include "abi/events.h"
#include "engine/recorder_source.h"

namespace alloctrace::engine {

// Makes what BPF sees of a process with the recorder look as it would without it. The ingest thread
// owns it.
class RecorderFrames {
 public:
  explicit RecorderFrames(std::string library_path) : library_path_(std::move(library_path)) {}

  // The stack without the recorder's frames, and with those that a hook has called marked as the
  // allocator's. It is valid until the next call. Nothing for the recorder's own mappings and
  // pages, and for a call that a hook has counted.
  std::optional<model::RawStack> remove_from(const event_header& event, model::RawStack stack,
                                             const model::AddressSpace& space,
                                             const RecorderSource::Hooks& hooks);

 private:
  const std::string library_path_;
  std::vector<uint64_t> addresses_;
};

// Whether a probe has hit while the hooks were counting, as when a process has inherited its
// probes.
inline bool is_counted_by_hooks(const event_header& event, const RecorderSource::Hooks& hooks) {
  const bool is_heap_call = event.type <= EVENT_REALLOC_ENDED ||
                            (event.type == EVENT_REFUSED && event.role <= ROLE_REALLOCATE);
  return is_heap_call && event.heap == 0 && hooks.start_ns <= event.time_ns &&
         event.time_ns < hooks.stop_ns;
}

}  // namespace alloctrace::engine

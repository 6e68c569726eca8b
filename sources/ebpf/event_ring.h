#pragma once

#include <cstddef>
#include <cstdint>

#include "base/result.h"
#include "engine/event_records.h"
#include "sources/ebpf/shared_pages.h"

namespace alloctrace::ebpf {

// The consumer's end of the BPF ring. libbpf's reader can neither stop after a given amount nor
// tell an empty ring from one whose next event is still being written, and ordering needs both.
// One thread owns it.
class EventRing {
 public:
  struct Drained {
    engine::EventRecords events;
    uint64_t latest_ns = 0;  // the time of the last event
    bool caught_up = false;  // it holds every event sent before the call
  };

  static Result<EventRing> open(int fd, uint64_t ring_bytes);

  Drained drain(size_t max_bytes);

 private:
  EventRing(SharedPages consumer, SharedPages producer, uint64_t ring_bytes)
      : consumer_(std::move(consumer)), producer_(std::move(producer)), ring_bytes_(ring_bytes) {}

  SharedPages consumer_;
  SharedPages producer_;  // its position, then the data twice over, so that nothing wraps
  uint64_t ring_bytes_;
};

}  // namespace alloctrace::ebpf

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "abi/events.h"
#include "base/result.h"
#include "sources/ebpf/shared_pages.h"

namespace alloctrace::ebpf {

// Events as they lay in the ring, in its order.
class EventBatch {
 public:
  // The next event, or null. It is as long as its type, and its depth, say.
  const event_header* next();

  size_t bytes() const { return words_.size() * sizeof(uint64_t); }

 private:
  friend class EventRing;

  std::vector<uint64_t> words_;
  size_t position_ = 0;
};

// The consumer's end of the BPF ring. libbpf's reader can neither stop after a given amount nor
// tell an empty ring from one whose next event is still being written, and ordering needs both.
// One thread owns it.
class EventRing {
 public:
  struct Drained {
    EventBatch events;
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

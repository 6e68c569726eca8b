#pragma once

#include <cstdint>
#include <vector>

#include "model/events.h"
#include "proto/recording.pb.h"

namespace alloctrace::model {

struct TimelineShape {
  size_t spans = 256;  // even
  size_t bands = 48;   // in each span
  uint64_t first_width_ns = 500'000;
};

// One process's memory through time, in spans of equal width. When they run out, neighbours
// merge; each keeps its highest point and its exact area, so the peak is never lost.
class Timeline {
 public:
  struct Levels {
    uint64_t live_bytes = 0;
    uint64_t mapped_bytes = 0;
    uint64_t resident_bytes = 0;
  };

  // One stack's part of the area under the live heap.
  struct Band {
    __uint128_t byte_nanoseconds = 0;
    StackId stack = 0;
  };

  // Times count from the start of the recording's window and never go back.
  Timeline(uint64_t start_ns, const TimelineShape& shape);

  // The owner closes each span that ends before the time that it is about to record.
  uint64_t open_span_end() const { return start_ns_ + spans_.size() * width_ns_; }
  void close_span(std::vector<Band> bands);
  void record(uint64_t time_ns, const Levels& levels) {
    Span& open = spans_.back();
    open.byte_nanoseconds += __uint128_t{open.levels.live_bytes} * (time_ns - now_ns_);
    now_ns_ = time_ns;
    open.levels = levels;
    record_instant(time_ns, levels.live_bytes);
  }
  // A level that the heap held for no time.
  void record_instant(uint64_t time_ns, uint64_t live_bytes) {
    Span& open = spans_.back();
    if (live_bytes <= open.max_live_bytes) return;
    open.max_live_bytes = live_bytes;
    open.max_live_ns = time_ns;
  }

  void forget_heap();

  // The spans keep their total areas, but no longer list these stacks.
  void forget_bands(const std::vector<bool>& by_stack);

  void write(uint64_t end_ns, std::vector<Band> open_bands, StackId first_stack,
             proto::Process& process) const;
  size_t memory_bytes() const;

 private:
  struct Span {
    Levels levels;  // at its end
    uint64_t max_live_bytes = 0;
    uint64_t max_live_ns = 0;
    __uint128_t byte_nanoseconds = 0;
    std::vector<Band> bands;
  };

  std::vector<Band> largest(std::vector<Band> bands) const;
  void merge_neighbours();

  TimelineShape shape_;
  uint64_t start_ns_;
  uint64_t now_ns_;
  uint64_t width_ns_;
  std::vector<Span> spans_;  // the last is open
};

}  // namespace alloctrace::model

#pragma once

#include <cstdint>
#include <vector>

#include "proto/recording.pb.h"

namespace alloctrace::model {

// The size of one process's heap through time, in spans of equal width. When they run out,
// neighbours merge; each keeps its highest point and its exact area, so the peak is never lost.
class Timeline {
 public:
  static constexpr size_t kMaxSpans = 256;

  // Times count from the start of the recording's window and never go back.
  explicit Timeline(uint64_t start_ns);

  void record(uint64_t time_ns, uint64_t live_bytes, uint64_t mapped_bytes);
  void write(uint64_t end_ns, proto::Process& process) const;

 private:
  struct Span {
    uint64_t live_bytes = 0;  // at its end
    uint64_t mapped_bytes = 0;
    uint64_t max_live_bytes = 0;
    uint64_t max_live_ns = 0;
    __uint128_t byte_nanoseconds = 0;
  };

  uint64_t open_span_end() const { return start_ns_ + spans_.size() * width_ns_; }
  void advance(uint64_t time_ns);
  void merge_neighbours();

  uint64_t start_ns_;
  uint64_t now_ns_;
  uint64_t width_ns_ = 250'000;
  std::vector<Span> spans_;  // the last is open
};

}  // namespace alloctrace::model

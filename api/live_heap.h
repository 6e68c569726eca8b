// What may be said of the live heap of one or more of the agent's processes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "proto/agent.pb.h"

namespace alloctrace::api {

// Whether its heap is followed now, and yet may be much larger than the figure.
bool lacks_memory(const proto::WatchedProcess& process);

class LiveHeap {
 public:
  LiveHeap& add(const proto::WatchedProcess& process);

  // The estimate. Absent when no sampled block is live, which is no proof of an empty heap.
  std::optional<uint64_t> bytes() const;
  // Without an estimate: what the heap is less than, unless much memory is unseen.
  std::optional<uint64_t> below_bytes() const;
  // The anonymous memory that those speak for.
  uint64_t covered_bytes() const { return covered_bytes_; }

  // "12.0 MiB", "> 12.0 MiB", "< 1.5 MiB", "unknown", or "-" when no heap is followed.
  std::string text() const;

 private:
  bool is_partial() const;

  bool is_followed_ = false;
  uint64_t bytes_ = 0;
  uint64_t below_bytes_ = 0;
  uint64_t anonymous_bytes_ = 0;
  uint64_t covered_bytes_ = 0;
};

}  // namespace alloctrace::api

#pragma once

#include <cstdint>
#include <memory>

#include "model/snapshot.h"

namespace alloctrace::model {

// A process as it was after an allocation failed, and before it freed its memory. One that unwinds
// or finalizes on its way out holds nothing at its end that explains the failure.
class FailureSnapshot {
 public:
  void record_out_of_memory(uint64_t time_ns, uint64_t mapped_bytes);

  // Whether this is the moment to keep(): the process is about to shrink to `mapped_bytes`.
  bool should_keep(uint64_t time_ns, uint64_t mapped_bytes) const;
  void keep(uint64_t time_ns, Snapshot state);

  // Drops a kept state that the process has outlived.
  void expire(uint64_t time_ns);

  // `last` holds the process alone, as it exited at `time_ns`. If it had given back most of its
  // memory, the kept state takes its place, with a postmortem whose detail says so.
  void restore(uint64_t time_ns, Snapshot& last) const;

  size_t memory_bytes() const { return kept_ ? kept_bytes_ : 0; }

 private:
  uint64_t failure_ns_ = 0;
  uint64_t failure_bytes_ = 0;  // what was mapped then; 0 once that state has been kept
  uint64_t kept_ns_ = 0;
  std::unique_ptr<Snapshot> kept_;
  size_t kept_bytes_ = 0;
  unsigned repeated_failures_ = 0;  // in a row, each soon after a state was kept
};

}  // namespace alloctrace::model

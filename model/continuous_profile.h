#pragma once

#include <cstdint>
#include <string>

#include "model/failure_snapshot.h"
#include "model/growth_detector.h"
#include "model/profile.h"

namespace alloctrace::model {

// What the always-on agent keeps of one image. It shares nothing with any other, so that all of
// it goes when the image ends.
class ContinuousProfile {
 public:
  // With its facts and its address space, which are not counted one by one.
  static constexpr size_t kEmptyBytes = 8 << 10;

  ContinuousProfile(const ProfileOptions& options, const proto::Losses& shared_losses,
                    ImageId image, uint64_t start_ns, proto::Process facts);

  Profile& profile() { return profile_; }
  Profile::Member& member() { return member_; }

  // Before allocator probes are attached: resets the heap, and chooses its source among the
  // allocators in the member's facts.
  void prepare_heap(uint64_t time_ns, uint32_t sample_bytes);
  // All probes are attached, so the heap's figures are current. Does nothing after close_heap().
  void open_heap(uint64_t time_ns);
  // The probes are detached, so the heap's figures are stale from now on.
  void close_heap(uint64_t time_ns, const std::string& reason);

  // At most so much of its memory is from before open_heap(), and may hold blocks that are unseen.
  uint64_t older_bytes() const { return older_bytes_; }

  void sample_growth(uint64_t time_ns, uint64_t least_bytes);
  GrowthDetector::Verdict growth(uint64_t least_bytes) const {
    return growth_.evaluate(least_bytes);
  }

  // These decide when to take a FailureSnapshot. The second comes before the unmapping is applied.
  void record_out_of_memory(uint64_t time_ns);
  void record_unmap(uint64_t time_ns, uint64_t bytes, const proto::Losses& shared_losses);

  // An image that has exited needs a snapshot of its own, which its FailureSnapshot may replace.
  void write(uint64_t time_ns, const proto::Losses& shared_losses, uint64_t least_growth_bytes,
             bool with_regions, Snapshot& snapshot);
  size_t memory_bytes() const;

  Totals totals() const {
    Totals totals = member_.tracker.totals();
    totals.lost_blocks = profile_.lost_blocks();
    return totals;
  }

  uint64_t last_failure_ns = 0;
  Totals exported_totals;  // as much of totals() as the metrics have taken

 private:
  Profile profile_;
  Profile::Member& member_;
  uint64_t older_bytes_ = UINT64_MAX;
  GrowthDetector growth_;
  FailureSnapshot failure_snapshot_;
};

}  // namespace alloctrace::model

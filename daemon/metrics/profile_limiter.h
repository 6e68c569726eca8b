// Keeps the profile of a whole host within Pyroscope's default limits, by summing its smallest
// stacks. Pyroscope refuses more than 16,000 samples, or more than its burst of 2 MiB.
//
// Scrapers take the differences of allocation totals, so those cannot move between samples. Each
// increase goes to the stack if that is shown in this scrape, and otherwise to the sum:
//
//   scrape   stack's true total   shown?   its sample   [smaller stacks]
//   1        10                   no       -            10
//   2        15                   no       -            15
//   3        95                   yes      80           15
#pragma once

#include <absl/container/flat_hash_map.h>

#include <mutex>
#include <vector>

#include "daemon/metrics/sample_sum.h"

namespace alloctrace::daemon {

// Any thread may call it.
class ProfileLimiter {
 public:
  static constexpr size_t kMaxSamples = 15'000;
  static constexpr size_t kMaxBytes = 3 << 19;  // before compression

  // Each returns whether it has changed any. The first is for values that are all of one moment.
  bool limit_resident(std::vector<SampleSum>& sums) const;
  bool limit_heap(std::vector<SampleSum>& sums, uint64_t taken_ns);

 private:
  struct Total {
    std::array<int64_t, 2> last{};   // its true total in the latest scrape
    std::array<int64_t, 2> shown{};  // the part of that which came while it was shown
    uint64_t seen_ns = 0;
  };

  void take_increases(std::vector<SampleSum>& sums, uint64_t taken_ns);
  bool add_to_shown_totals(std::vector<SampleSum>& sums);
  bool sum_smallest(std::vector<SampleSum>& sums) const;

  const StackRef smaller_ = marker_stack("[smaller stacks]");
  const Labels other_{kOtherServices};
  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Total> totals_;
  uint64_t latest_ns_ = 0;
  uint64_t previous_ns_ = 0;
};

}  // namespace alloctrace::daemon

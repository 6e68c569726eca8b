#include "daemon/agent/memory_cap.h"

#include <algorithm>
#include <functional>
#include <tuple>

namespace alloctrace::daemon {
namespace {

constexpr double kShareOfCapAfterEviction = 0.8;
// The start of a process makes the most of the fewest bytes.
constexpr uint64_t kMostGrowthPerEventByte = 64;
// For what grows out of proportion to events: populated ranges, and the mappings that forks copy.
constexpr uint64_t kLongestBetweenSumsNs = 20'000'000'000;

}  // namespace

// Any table may be about to double.
bool MemoryCap::may_be_passed(uint64_t cap_bytes, uint64_t event_bytes, uint64_t now_ns) const {
  return 2 * total_bytes_ + (event_bytes - event_bytes_) * kMostGrowthPerEventByte > cap_bytes ||
         now_ns >= summed_ns_ + kLongestBetweenSumsNs;
}

MemoryCap::Evicted MemoryCap::enforce(model::Model& model, uint64_t cap_bytes, uint64_t event_bytes,
                                      uint64_t now_ns) {
  std::vector<std::tuple<size_t, uint32_t, model::ImageId>> sizes;
  size_t total = 0;
  for (const auto& [pid, image] : model.running()) {
    if (const model::ContinuousProfile* continuous = model.continuous_profile(image)) {
      total += std::get<0>(sizes.emplace_back(continuous->memory_bytes(), pid, image));
    }
  }
  total_bytes_ = total;
  event_bytes_ = event_bytes;
  summed_ns_ = now_ns;
  Evicted evicted;
  if (total <= cap_bytes) return evicted;

  const auto goal = static_cast<size_t>(static_cast<double>(cap_bytes) * kShareOfCapAfterEviction);
  std::ranges::sort(sizes, std::greater());
  for (auto& [bytes, pid, image] : sizes) {
    if (total <= goal) break;
    model.continuous_profile(image)->profile().recycle_stacks();
    total -= bytes;
    total += bytes = model.continuous_profile(image)->memory_bytes();
  }
  std::ranges::sort(sizes, std::greater());
  for (const auto& [bytes, pid, image] : sizes) {
    if (total <= goal || bytes < 2 * model::ContinuousProfile::kEmptyBytes) break;
    total -= bytes - model::ContinuousProfile::kEmptyBytes;
    evicted.emplace_back(pid, image);
  }
  return evicted;
}

}  // namespace alloctrace::daemon

#include "daemon/metrics/profile_limiter.h"

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <numeric>

namespace alloctrace::daemon {
namespace {

constexpr size_t kMaxRememberedTotals = 400'000;

// An upper bound on the size of an encoded profile, as samples are added.
class ProfileSize {
 public:
  size_t bytes() const { return bytes_; }

  void add(const Labels& labels, const NamedStack& stack) {
    constexpr size_t kSample = 10 + 4 * 8, kLabel = 8, kLocationId = 2, kMostShortIds = 1 << 14;
    bytes_ += kSample;
    for (const std::string_view text : labels.texts()) {
      if (text.empty()) continue;
      bytes_ += kLabel;
      add_text(text);
    }
    for (const auto& frame : stack.frames) {
      if (frames_.insert(frame.get()).second) add_location(frame->location);
      bytes_ += kLocationId + (frames_.size() < kMostShortIds ? 0 : 1);
    }
  }

 private:
  void add_text(std::string_view text) {
    if (texts_.insert(text).second) bytes_ += text.size() + 4;
  }

  void add_location(const report::PprofLocation& location) {
    constexpr size_t kLocation = 21, kLineAndFunction = 26, kMapping = 48;
    bytes_ += kLocation;
    for (const report::DisplayFrame& call : location.calls) {
      bytes_ += kLineAndFunction;
      add_text(call.name);
      add_text(call.file);
    }
    if (location.module != nullptr && modules_.insert(location.module).second)
      bytes_ += kMapping + location.module->path().size() + location.module->build_id().size();
  }

  size_t bytes_ = 4096;  // the header and the comments
  absl::flat_hash_set<std::string_view> texts_;
  absl::flat_hash_set<const NamedFrame*> frames_;
  absl::flat_hash_set<const proto::Module*> modules_;
};

// By the largest share that each has of the bytes allocated lately, allocated ever, or held.
std::vector<size_t> largest_first(const std::vector<SampleSum>& sums) {
  const auto figures = [](const SampleSum& sum) {
    return std::array{static_cast<double>(sum.values[1]), static_cast<double>(sum.values[3]),
                      static_cast<double>(sum.ever_allocated_bytes)};
  };
  std::array<double, 3> all{1, 1, 1};
  for (const SampleSum& sum : sums)
    std::ranges::transform(all, figures(sum), all.begin(), std::plus());
  std::vector<double> shares;
  shares.reserve(sums.size());
  for (const SampleSum& sum : sums) {
    const auto own = figures(sum);
    shares.push_back(std::max({own[0] / all[0], own[1] / all[1], own[2] / all[2]}));
  }
  std::vector<size_t> order(sums.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return shares[index]; });
  return order;
}

uint64_t key_of_sum(const SampleSum& sum) {
  return absl::HashOf(sum.labels->texts(), sum.stack->key);
}

}  // namespace

// A quarter of the room is for the sums. Label sets that find none there share one.
bool ProfileLimiter::sum_smallest(std::vector<SampleSum>& sums) const {
  std::vector<SampleSum> limited;
  absl::flat_hash_map<const Labels*, size_t> places;
  ProfileSize size;
  const auto fills = [&](size_t quarters) {
    return limited.size() + 1 >= kMaxSamples / 4 * quarters ||
           size.bytes() + (64 << 10) >= kMaxBytes / 4 * quarters;
  };
  for (const size_t index : largest_first(sums)) {
    const SampleSum& sum = sums[index];
    if (!fills(3)) {
      size.add(*sum.labels, *sum.stack);
      limited.push_back(sum);
      continue;
    }
    const bool has_own = *sum.labels != other_ && (places.contains(sum.labels) || !fills(4));
    const auto [place, added] = places.try_emplace(has_own ? sum.labels : &other_, limited.size());
    if (added) {
      size.add(*place->first, *smaller_);
      limited.push_back({place->first, smaller_.get()});
    }
    SampleSum::Values& total = limited[place->second].values;
    std::ranges::transform(total, sum.values, total.begin(), std::plus());
  }
  if (!places.empty()) sums = std::move(limited);
  return !places.empty();
}

bool ProfileLimiter::limit_resident(std::vector<SampleSum>& sums) const {
  return sum_smallest(sums);
}

// Requests may be answered out of turn. A total falls otherwise only when it has been forgotten.
void ProfileLimiter::take_increases(std::vector<SampleSum>& sums, uint64_t taken_ns) {
  const bool is_latest = taken_ns >= latest_ns_;
  latest_ns_ = std::max(latest_ns_, taken_ns);
  if (totals_.size() > kMaxRememberedTotals + sums.size())
    absl::erase_if(totals_, [&](const auto& entry) { return entry.second.seen_ns < previous_ns_; });
  previous_ns_ = latest_ns_;
  for (SampleSum& sum : sums) {
    if (sum.values[0] == 0) continue;
    Total& total = totals_[key_of_sum(sum)];
    total.seen_ns = latest_ns_;
    sum.ever_allocated_bytes = sum.values[1];
    if (is_latest && sum.values[0] < total.last[0]) total.last = {};
    for (size_t i = 0; i < total.last.size(); ++i) {
      sum.values[i] = std::max<int64_t>(sum.values[i] - total.last[i], 0);
      total.last[i] += sum.values[i];
    }
  }
}

// Returns whether some total lacks a part.
bool ProfileLimiter::add_to_shown_totals(std::vector<SampleSum>& sums) {
  bool is_partial = false;
  for (SampleSum& sum : sums) {
    const uint64_t key = key_of_sum(sum);
    if (sum.values[0] == 0 && !totals_.contains(key)) continue;
    Total& total = totals_[key];
    total.seen_ns = latest_ns_;
    for (size_t i = 0; i < total.shown.size(); ++i) sum.values[i] = total.shown[i] += sum.values[i];
    is_partial = is_partial || sum.values[1] < sum.ever_allocated_bytes;
  }
  return is_partial;
}

bool ProfileLimiter::limit_heap(std::vector<SampleSum>& sums, uint64_t taken_ns) {
  const std::lock_guard lock(mutex_);
  take_increases(sums, taken_ns);
  const bool has_summed = sum_smallest(sums);
  return add_to_shown_totals(sums) || has_summed;
}

}  // namespace alloctrace::daemon

#include "daemon/metrics/service_table.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <vector>

namespace alloctrace::daemon {
namespace {

constexpr uint64_t kMinuteNs = uint64_t{60} * 1'000'000'000;
constexpr uint64_t kPeakHeldNs = 10 * kMinuteNs;
constexpr uint64_t kEndedShownNs = 60 * kMinuteNs;
constexpr size_t kMaxServicesKnown = 20'000;

}  // namespace

void ServiceFigures::add(const ProcessMetrics& process) {
  const proto::WatchedProcess& row = process.row;
  ++processes[row.source()];
  resident_bytes += row.resident_bytes();
  anonymous_bytes += row.anonymous_bytes();
  swap_bytes += process.swap_bytes;
  mapped_bytes += row.mapped_bytes();
  heap.add(row);
  growth_bytes_per_second += row.growth_bytes_per_second();
  rising_processes += row.rising() ? 1 : 0;
  limits = {std::max(limits.cgroup, process.limits.cgroup),
            std::max(limits.address_space, process.limits.address_space),
            std::max(limits.data, process.limits.data),
            std::max(limits.mappings, process.limits.mappings)};
}

void ServiceTable::note_sizes(const MetricsSnapshot& snapshot, uint64_t now_ns) {
  std::map<std::string, uint64_t> sizes;
  for (const ProcessMetrics& process : snapshot.processes) {
    sizes[process.labels.service] += process.row.resident_bytes() + process.swap_bytes;
  }
  for (const auto& [labels, counts] : snapshot.counted) sizes.try_emplace(labels.service);
  sizes.erase(kOtherServices);
  for (auto& [name, known] : known_) {
    if (now_ns - known.peak_ns > kPeakHeldNs) known.peak_bytes = 0;
  }
  for (const auto& [name, bytes] : sizes) {
    Known& known = known_[name];
    known.seen_ns = now_ns;
    if (bytes < known.peak_bytes) continue;
    known.peak_bytes = bytes;
    known.peak_ns = now_ns;
  }
}

// The largest are shown. To displace another, a service must be twice its size, or series would
// flap.
void ServiceTable::choose_shown(size_t max_services, uint64_t now_ns) {
  std::vector<Known*> candidates;
  for (auto& [name, known] : known_) {
    // A series that comes back with kills in it would look like a new kill.
    if (now_ns - known.seen_ns > kEndedShownNs && known.counts.oom_kills == 0) known.shown = false;
    if (known.shown || known.seen_ns == now_ns) candidates.push_back(&known);
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const Known* known) {
    return known->shown ? 2 * known->peak_bytes + 1 : known->peak_bytes;
  });
  for (size_t rank = 0; rank < candidates.size(); ++rank) {
    candidates[rank]->shown = rank < max_services;
  }
}

// One that comes back after this starts from zero, which Prometheus takes for a restart.
void ServiceTable::forget_oldest(uint64_t now_ns) {
  if (known_.size() <= kMaxServicesKnown) return;
  std::vector<uint64_t> times;
  for (const auto& [name, known] : known_) times.push_back(known.seen_ns);
  const auto middle = times.begin() + static_cast<ptrdiff_t>(times.size() / 2);
  std::nth_element(times.begin(), middle, times.end());
  std::erase_if(known_, [&](const auto& entry) {
    const Known& known = entry.second;
    return !known.shown && known.seen_ns <= *middle && known.seen_ns != now_ns;
  });
}

ServiceSet ServiceTable::update(const MetricsSnapshot& snapshot, size_t max_services,
                                uint64_t now_ns) {
  note_sizes(snapshot, now_ns);
  choose_shown(max_services, now_ns);
  forget_oldest(now_ns);
  for (const auto& [labels, counts] : snapshot.counted) {
    const auto known = known_.find(labels.service);
    (known != known_.end() && known->second.shown ? known->second.counts : other_) += counts;
    lost_blocks_ += counts.lost_blocks;
  }

  ServiceSet set{.lost_blocks = lost_blocks_};
  ServiceFigures& other = set.by_name[kOtherServices];
  other.counts = other_;
  for (const auto& [name, known] : known_) {
    if (known.shown) set.by_name[name].counts = known.counts;
  }
  std::set<std::string_view> others;
  for (const ProcessMetrics& process : snapshot.processes) {
    const auto named = set.by_name.find(process.labels.service);
    if (named == set.by_name.end()) others.insert(process.labels.service);
    (named != set.by_name.end() ? named->second : other).add(process);
  }
  set.others = others.size();
  return set;
}

}  // namespace alloctrace::daemon

#include "daemon/dumps/thresholds.h"

#include <algorithm>

#include "base/units.h"

namespace alloctrace::daemon {
namespace {

using proto::Postmortem;

constexpr double kRearmLevel = 0.8;

double ratio(uint64_t part, uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

std::vector<Alarm> Thresholds::check(const MemoryUsageSample& sample,
                                     const DumpSettings& settings) {
  fired_before_ = std::exchange(fired_, {});  // what has gone is forgotten
  is_close_ = false;
  for (const memory_facts& process : sample.processes) check_process(process, sample, settings);
  check_growth(sample, settings);
  check_cgroups(sample, settings);
  check_pressure(sample, settings);
  return std::exchange(alarms_, {});
}

bool Thresholds::passes(Subject subject, double level) {
  if (level < kRearmLevel) return false;
  const bool fired = fired_before_.contains(subject);
  if (fired || level >= 1) fired_.insert(subject);
  is_close_ = is_close_ || (!fired && level < 1);
  return !fired && level >= 1;
}

void Thresholds::check_process(const memory_facts& process, const MemoryUsageSample& sample,
                               const DumpSettings& settings) {
  if (passes({Postmortem::CAUSE_SIZE, process.image},
             ratio(engine::anonymous_and_swap_bytes(process), settings.size))) {
    alarms_.push_back({Postmortem::CAUSE_SIZE, process.pid,
                       fmt::format("it holds {} of anonymous memory, and the threshold is {}",
                                   format_bytes(engine::anonymous_and_swap_bytes(process)),
                                   format_bytes(settings.size))});
  }

  if (settings.near_process_limit == 0) return;
  const double space = ratio(process.address_space_bytes, process.address_space_limit);
  const double data = ratio(process.data_bytes, process.data_limit);
  const double nearest = std::max({space, data, ratio(process.mappings, sample.max_map_count)});
  if (!passes({Postmortem::CAUSE_NEAR_PROCESS_LIMIT, process.image},
              nearest / settings.near_process_limit)) {
    return;
  }
  std::string detail =
      fmt::format("it has {} mappings, and vm.max_map_count is {}", format_count(process.mappings),
                  format_count(sample.max_map_count));
  if (nearest == space) {
    detail = fmt::format("it has mapped {}, and RLIMIT_AS is {}",
                         format_bytes(process.address_space_bytes),
                         format_bytes(process.address_space_limit));
  } else if (nearest == data) {
    detail = fmt::format("it has {} of private writable memory, and RLIMIT_DATA is {}",
                         format_bytes(process.data_bytes), format_bytes(process.data_limit));
  }
  alarms_.push_back({Postmortem::CAUSE_NEAR_PROCESS_LIMIT, process.pid, std::move(detail)});
}

void Thresholds::check_growth(const MemoryUsageSample& sample, const DumpSettings& settings) {
  constexpr uint64_t kReadingsPerWindow = 32;
  auto earlier = std::exchange(lows_, {});
  const uint64_t window_ns = nanoseconds_in(settings.growth_within);
  if (settings.growth == 0 || window_ns == 0) return;
  for (const memory_facts& process : sample.processes) {
    std::vector<Point>& lows = lows_[process.image] = std::move(earlier[process.image]);
    const Point now{sample.time_ns, engine::anonymous_and_swap_bytes(process)};
    // Checks may be further apart than the window. The rise since the last one then counts in
    // proportion.
    const uint64_t span_ns =
        lows.empty() ? window_ns : std::max(window_ns, now.time_ns - lows.back().time_ns);
    std::erase_if(lows, [&](const Point& low) {
      return low.time_ns + span_ns < now.time_ns || low.amount >= now.amount;
    });
    if (!lows.empty() &&
        ratio(now.amount - lows[0].amount, settings.growth) >= ratio(span_ns, window_ns)) {
      alarms_.push_back(
          {Postmortem::CAUSE_GROWTH, process.pid,
           fmt::format("its anonymous memory grew by {} in {}, and the threshold is {}",
                       format_bytes(now.amount - lows[0].amount),
                       format_duration(now.time_ns - lows[0].time_ns),
                       format_bytes(settings.growth))});
      lows.clear();
    }
    if (lows.empty() || lows.back().time_ns + window_ns / kReadingsPerWindow <= now.time_ns) {
      lows.push_back(now);
    }
  }
}

void Thresholds::check_cgroups(const MemoryUsageSample& sample, const DumpSettings& settings) {
  if (settings.near_cgroup_limit == 0) return;
  for (const auto& [id, group] : engine::use_of_cgroups(sample.processes)) {
    const uint64_t held = group.held_bytes();
    if (!passes({Postmortem::CAUSE_NEAR_CGROUP_LIMIT, id},
                ratio(held, group.limit.limit_bytes) / settings.near_cgroup_limit)) {
      continue;
    }
    alarms_.push_back({Postmortem::CAUSE_NEAR_CGROUP_LIMIT, group.largest->pid,
                       fmt::format("its processes hold {} of {}", format_bytes(held),
                                   format_bytes(group.limit.limit_bytes)),
                       id});
  }
}

void Thresholds::check_pressure(const MemoryUsageSample& sample, const DumpSettings& settings) {
  const uint64_t window_ns = nanoseconds_in(settings.pressure_for);
  if (!sample.stalled_ns || settings.pressure == 0 || window_ns == 0) return stalls_.clear();
  stalls_.push_back({sample.time_ns, *sample.stalled_ns});
  while (stalls_.size() > 1 && stalls_[1].time_ns + window_ns <= sample.time_ns)
    stalls_.pop_front();
  const uint64_t elapsed_ns = sample.time_ns - stalls_[0].time_ns;
  if (elapsed_ns < window_ns || sample.processes.empty()) return;
  const double share = ratio(*sample.stalled_ns - stalls_[0].amount, elapsed_ns);
  if (!passes({Postmortem::CAUSE_MEMORY_PRESSURE, 0}, share / settings.pressure)) return;
  alarms_.push_back(
      {Postmortem::CAUSE_MEMORY_PRESSURE,
       std::ranges::max_element(sample.processes, {}, engine::anonymous_and_swap_bytes)->pid,
       fmt::format("tasks waited for memory {:.0f}% of the time for {}", 100 * share,
                   format_duration(elapsed_ns))});
}

}  // namespace alloctrace::daemon

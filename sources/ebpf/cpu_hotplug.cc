#include "sources/ebpf/cpu_hotplug.h"

#include <bpf/libbpf.h>
#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/clock.h"
#include "sources/ebpf/perf_event.h"

namespace alloctrace::ebpf {
namespace {

// Suspending the machine takes CPUs offline without a uevent.
constexpr uint64_t kCpuCheckPeriodNs = 10'000'000'000;

uint64_t time_enabled(const UniqueFd& event) {
  std::array<uint64_t, 2> value_and_time{};
  return read(event.get(), &value_and_time, sizeof value_and_time) > 0 ? value_and_time[1] : 0;
}

// Each read interrupts the event's CPU.
bool is_counting(const UniqueFd& event) {
  const uint64_t before = time_enabled(event);
  return time_enabled(event) != before;
}

}  // namespace

CpuHotplug::CpuHotplug()
    : sentinels_(static_cast<size_t>(std::max(libbpf_num_possible_cpus(), 1))),
      uevent_counter_(open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC)) {}

Result<std::vector<int>> CpuHotplug::newly_online() {
  std::string uevents(24, '\0');
  if (pread(uevent_counter_.get(), uevents.data(), uevents.size(), 0) < 0) uevents.clear();
  std::vector<int> cpus;
  const uint64_t now_ns = monotonic_ns();
  if (uevents == uevents_seen_ && now_ns < next_check_ns_) return cpus;
  uevents_seen_ = std::move(uevents);
  next_check_ns_ = now_ns + kCpuCheckPeriodNs;

  const perf_event_attr attributes{.type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_DUMMY,
                                   .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED};
  for (int cpu = 0; std::cmp_less(cpu, sentinels_.size()); ++cpu) {
    UniqueFd& sentinel = sentinels_[static_cast<size_t>(cpu)];
    if (sentinel && is_counting(sentinel)) continue;
    sentinel.reset();
    sentinel = open_perf_event(attributes, -1, cpu);
    if (sentinel) {
      cpus.push_back(cpu);
    } else if (errno != ENODEV) {
      const Failure refused = fail_errno("cannot open a perf event on CPU {}", cpu);
      for (const int unreported : cpus) retry_later(unreported);
      return refused;
    }
  }
  return cpus;
}

}  // namespace alloctrace::ebpf

#include "daemon/agent/own_cost.h"

#include <sys/resource.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "os/cgroups.h"
#include "os/process.h"

namespace alloctrace::daemon {
namespace {

// The pages of the kernel's rings are left out: they are counted as the kernel's.
uint64_t proportional_bytes(pid_t pid) {
  uint64_t bytes = 0;
  const Status read = os::read_smaps_entries(pid, [&](const os::MapsEntry& entry) {
    if (!entry.path.ends_with("bpf-map")) bytes += entry.details.bytes("Pss");
  });
  return read ? bytes : 0;
}

uint64_t anonymous_bytes(pid_t pid) {
  const auto status = os::read_status(pid);
  return status ? status->anonymous_bytes.value_or(0) : 0;
}

// Reading smaps walks every page. So only the share of files is taken from it, and seldom.
uint64_t memory_of(const std::vector<pid_t>& pids) {
  constexpr uint64_t kWalkPeriodNs = uint64_t{60} * 1'000'000'000;
  static std::mutex mutex;
  static std::vector<pid_t> walked;
  static uint64_t walked_ns = 0;
  static uint64_t file_bytes = 0;

  const std::lock_guard lock(mutex);
  uint64_t anonymous = 0;
  for (const pid_t pid : pids) anonymous += anonymous_bytes(pid);
  if (pids != walked || monotonic_ns() - walked_ns > kWalkPeriodNs) {
    uint64_t whole = 0;
    for (const pid_t pid : pids) whole += proportional_bytes(pid);
    file_bytes = whole - std::min(whole, anonymous);
    walked = pids;
    walked_ns = monotonic_ns();
  }
  return anonymous + file_bytes;
}

uint64_t to_ns(const timeval& time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 +
         static_cast<uint64_t>(time.tv_usec) * 1000;
}

}  // namespace

void measure_own_cost(proto::AgentStatus& status) {
  rusage reaped{};
  getrusage(RUSAGE_CHILDREN, &reaped);
  uint64_t cpu_ns =
      clock_ns(CLOCK_PROCESS_CPUTIME_ID) + to_ns(reaped.ru_utime) + to_ns(reaped.ru_stime);
  std::vector<pid_t> pids{getpid()};
  for (const pid_t child : os::list_children(getpid())) {
    if (clockid_t clock = 0; clock_getcpuclockid(child, &clock) == 0) cpu_ns += clock_ns(clock);
    pids.push_back(child);
  }
  status.set_cpu_ns(cpu_ns);
  status.set_memory_bytes(memory_of(pids));
}

}  // namespace alloctrace::daemon

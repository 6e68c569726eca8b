#include "sources/ebpf/page_fault_hook.h"

#include <bpf/libbpf.h>
#include <sys/ioctl.h>

#include "sources/ebpf/perf_event.h"

namespace alloctrace::ebpf {

// Where this event runs with interrupts off, bpf_find_vma succeeds once in a run. A walk that needs
// it again is finished by the daemon.
Status PageFaultHook::attach_on(int cpu) {
  const perf_event_attr faults{.type = PERF_TYPE_SOFTWARE,
                               .config = PERF_COUNT_SW_PAGE_FAULTS,
                               .sample_period = 1,
                               .sample_type = PERF_SAMPLE_ADDR};
  UniqueFd event = open_perf_event(faults, -1, cpu);
  if (!event && errno == ENODEV) return {};  // offline
  if (!event || ioctl(event.get(), PERF_EVENT_IOC_SET_BPF, program_fd_) != 0) {
    return fail_errno("cannot attach to page faults");
  }
  events_[cpu] = std::move(event);
  return {};
}

Status PageFaultHook::attach() {
  const std::lock_guard lock(mutex_);
  Status attached;
  for (int cpu = 0, cpus = libbpf_num_possible_cpus(); cpu < cpus && attached; ++cpu) {
    attached = attach_on(cpu);
  }
  if (!attached) events_.clear();
  return attached;
}

void PageFaultHook::detach() {
  const std::lock_guard lock(mutex_);
  events_.clear();
}

Status PageFaultHook::follow_cpu(int cpu) {
  const std::lock_guard lock(mutex_);
  return events_.empty() ? Status() : attach_on(cpu);
}

}  // namespace alloctrace::ebpf

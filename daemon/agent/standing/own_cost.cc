#include "daemon/agent/standing/own_cost.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "base/files.h"
#include "daemon/kernel/proc_text.h"
#include "daemon/kernel/process_groups.h"

namespace alloctrace::agent {
namespace {

// The pages of the kernel's rings are left out: they are counted as the kernel's.
uint64_t proportional_bytes(pid_t pid) {
  const std::string text =
      read_file(fmt::format("/proc/{}/smaps", pid), size_t{64} << 20).value_or("");
  uint64_t bytes = 0;
  bool in_ring = false;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = kernel::take_until(rest, '\n');
    if (line.find('-') < line.find(' ')) in_ring = line.ends_with("bpf-map");
    if (line.starts_with("Pss:") && !in_ring) bytes += kernel::to_number(line.substr(4)) * 1024;
  }
  return bytes;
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
  uint64_t bytes = proportional_bytes(getpid());
  for (const pid_t child : kernel::list_children(getpid())) {
    if (clockid_t clock = 0; clock_getcpuclockid(child, &clock) == 0) cpu_ns += clock_ns(clock);
    bytes += proportional_bytes(child);
  }
  status.set_cpu_ns(cpu_ns);
  status.set_memory_bytes(bytes);
}

}  // namespace alloctrace::agent

#include "os/self.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "os/proc_text.h"
#include "proto/gzip.h"

namespace alloctrace::os {

int count_usable_cpus() {
  cpu_set_t usable{};
  return sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : CPU_SETSIZE;
}

void allow_many_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

uint64_t read_memlock_bytes(int fd) {
  return Fields(read_proc_file(fmt::format("/proc/self/fdinfo/{}", fd))).number("memlock");
}

bool is_monotonic_clock_shifted() {
  // The first line is "monotonic SECONDS NANOSECONDS".
  const std::string text = read_proc_file("/proc/self/timens_offsets");
  return text.find_first_of("123456789") < text.find('\n');
}

Result<uint32_t> own_pid_namespace() {
  constexpr ino_t kHost = 0xeffffffc;
  struct stat info {};
  if (stat("/proc/self/ns/pid", &info) != 0) return fail_errno("cannot read /proc/self");
  return static_cast<uint32_t>(info.st_ino == kHost ? 0 : info.st_ino);
}

std::string read_kernel_command_line() { return read_proc_file("/proc/cmdline"); }

std::string read_kernel_config(const std::string& release) {
  constexpr size_t kMaxConfigBytes = size_t{4} << 20;
  const std::string packed = read_proc_file("/proc/config.gz");
  if (packed.empty()) return read_proc_file("/boot/config-" + release);
  return proto::gunzip(packed, kMaxConfigBytes).value_or("");
}

}  // namespace alloctrace::os

#include "os/self.h"

#include <fmt/core.h>

#include "os/proc_text.h"

namespace alloctrace::os {

uint64_t read_memlock_bytes(int fd) {
  return Fields(read_proc_file(fmt::format("/proc/self/fdinfo/{}", fd))).number("memlock");
}

bool is_monotonic_clock_shifted() {
  // The first line is "monotonic SECONDS NANOSECONDS".
  const std::string text = read_proc_file("/proc/self/timens_offsets");
  return text.find_first_of("123456789") < text.find('\n');
}

}  // namespace alloctrace::os

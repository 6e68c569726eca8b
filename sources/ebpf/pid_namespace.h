#pragma once

#include <sys/stat.h>

#include <cstdint>

#include "base/result.h"

namespace alloctrace::ebpf {

// As bpf/programs/processes.h wants it: the inode's number, or 0 for the host's namespace.
inline Result<uint32_t> own_pid_namespace() {
  constexpr ino_t kHost = 0xeffffffc;
  struct stat info {};
  if (stat("/proc/self/ns/pid", &info) != 0) return fail_errno("cannot read /proc/self");
  return static_cast<uint32_t>(info.st_ino == kHost ? 0 : info.st_ino);
}

}  // namespace alloctrace::ebpf

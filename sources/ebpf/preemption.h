// Whether the kernel can preempt a BPF program. While one is preempted, every other run of it on
// that CPU is skipped.
#pragma once

#include <string>

namespace alloctrace::ebpf {

struct KernelBuild {
  static KernelBuild of_this_machine();

  std::string release;  // these two are uname's
  std::string version;
  std::string command_line;
  std::string config;  // empty if it is not to be had
};

// True where programs on functions can be preempted, and those on tracepoints cannot. A change of
// the mode through debugfs is not seen.
bool only_tracepoints_are_lossless(const KernelBuild& build);

}  // namespace alloctrace::ebpf

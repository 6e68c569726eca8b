// What /proc says of this process, and of the kernel under it.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"

namespace alloctrace::os {

// What the kernel charges for the BPF map behind `fd`.
uint64_t read_memlock_bytes(int fd);

// Whether this process's time namespace makes its monotonic clock differ from the host's.
bool is_monotonic_clock_shifted();

int count_usable_cpus();

// Raises this process's limit on descriptors as far as it may.
void allow_many_descriptors();

// Whether programs on this machine can have hardware shadow stacks.
bool has_shadow_stacks();

// The counter that injected code times itself by. Its rate is constant.
uint64_t read_ticks();

// The inode's number, or 0 for the host's namespace, as bpf/programs/processes.h wants it.
Result<uint32_t> own_pid_namespace();

std::string read_kernel_command_line();
// From /proc or /boot; empty if it is in neither.
std::string read_kernel_config(const std::string& release);

}  // namespace alloctrace::os

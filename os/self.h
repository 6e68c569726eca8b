// What /proc says of this process.
#pragma once

#include <cstdint>

namespace alloctrace::os {

// What the kernel charges for the BPF map behind `fd`.
uint64_t read_memlock_bytes(int fd);

// Whether this process's time namespace makes its monotonic clock differ from the host's.
bool is_monotonic_clock_shifted();

// Whether programs on this machine can have hardware shadow stacks.
bool has_shadow_stacks();

}  // namespace alloctrace::os

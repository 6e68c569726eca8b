#pragma once

#include "os/stopped_thread.h"

namespace alloctrace::os {

struct RestOfTransfer {
  SystemCall call;  // only its second and third arguments differ
  RuntimeAddress lowest_used;
};

// A stop makes a blocking write return what it has moved so far, which a program without signal
// handlers need not expect. If `call` is such a one, this is the call that finishes it. What that
// points to is written below `free_top`.
std::optional<RestOfTransfer> rest_of_transfer(pid_t thread, const ProcessMemory& memory,
                                               SystemCall call, uint64_t done,
                                               RuntimeAddress free_top);

}  // namespace alloctrace::os

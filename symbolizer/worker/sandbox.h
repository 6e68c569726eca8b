#pragma once

#include <cstdint>

#include "base/result.h"

namespace alloctrace::symbolizer {

// Leaves this single-threaded process able to compute, to read the descriptors that it is given
// and to talk on kWorkerSocket, with `memory_bytes` more private memory than it has now. Any
// other system call fails with EPERM. There is no way back.
Status enter_sandbox(uint64_t memory_bytes);

}  // namespace alloctrace::symbolizer

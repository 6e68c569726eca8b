#pragma once

#include <cstdint>

#include "proto/recording.pb.h"

namespace alloctrace::model {

// One sample can weigh more than a small process. This scales the resident view, and a heap that
// was sampled every `sample_bytes`, down to the memory that the process is known to have had.
void cap_estimates(uint64_t sample_bytes, proto::Process& process);

}  // namespace alloctrace::model

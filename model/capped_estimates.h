#pragma once

#include <cstdint>

#include "proto/recording.pb.h"

namespace alloctrace::model {

// Whether an estimate of the heap is above its process's size, and by no more than chance explains.
// A greater excess is real, since blocks that were never touched take no memory.
bool exceeds_by_chance(uint64_t estimate, double variance, uint64_t size);

// One sample can weigh more than a tiny process. For such a process, this scales the resident view,
// and a heap that was sampled every `sample_bytes`, down to the memory that it is known to have
// had.
void cap_estimates(uint64_t sample_bytes, proto::Process& process);

}  // namespace alloctrace::model

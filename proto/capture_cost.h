#pragma once

#include "proto/recording.pb.h"

namespace alloctrace::proto {

// The process's CPU time over what it would have been; 1 where that is not known.
inline double slowdown_of(const CaptureCost& cost) {
  return cost.cpu_ns() > cost.added_ns() ? static_cast<double>(cost.cpu_ns()) /
                                               static_cast<double>(cost.cpu_ns() - cost.added_ns())
                                         : 1;
}

}  // namespace alloctrace::proto

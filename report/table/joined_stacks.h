#pragma once

#include "proto/recording.pb.h"

namespace alloctrace::report {

// `recording`, with the stacks of `base` after its own, and all that they refer to.
proto::Recording join_stacks(const proto::Recording& recording, const proto::Recording& base);

}  // namespace alloctrace::report

#pragma once

#include <cstddef>

#include "base/result.h"
#include "proto/recording.pb.h"

namespace alloctrace::proto {

inline constexpr size_t kMaxStackFrames = 16384;  // counting each inlined call

// Checks what a reader relies on: indexes in range, times in order, sums that fit 128 bits.
// The message is a clause, such as "stack 3 refers to frame 9 of 4".
Status validate(const Recording& recording);

// Whether base/text.h's printable() would leave every string in `message` as it is.
bool is_printable(const google::protobuf::Message& message);
void make_printable(google::protobuf::Message& message);

}  // namespace alloctrace::proto

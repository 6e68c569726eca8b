#pragma once

#include <string>

#include "base/result.h"
#include "proto/recording.pb.h"

namespace alloctrace::proto {

// Halves a recording's rows and frames, and keeps its totals. In each process, the stacks that have
// the smallest share of every view become one that is marked as past the limit. False if there was
// nothing left to fold.
bool fold_smallest_stacks(Recording& recording);

// As encode_recording(), but one that is too large is folded until it fits.
Result<std::string> encode_folding_if_needed(Recording& recording);

}  // namespace alloctrace::proto

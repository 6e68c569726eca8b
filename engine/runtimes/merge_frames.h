#pragma once

#include <functional>
#include <span>
#include <vector>

#include "abi/runtimes.h"
#include "model/events.h"

namespace alloctrace::engine {

// Gives the address that stands for a runtime frame. `pc` is 0 for Python's.
using PlaceRuntimeFrame = std::function<uint64_t(const runtime_frame& frame, uint64_t pc)>;

// One stack from a native one and its runtime frames (see abi/runtimes.h), in `merged`. It is
// complete only if the two agree. `interpreter` is CPython's code. Its frames are kept only up to
// the first of Python's, since the rest would be most of every stack.
model::RawStack merge_frames(const model::RawStack& native, std::span<const runtime_frame> frames,
                             const python_layout& python, code_range interpreter,
                             const PlaceRuntimeFrame& place, std::vector<uint64_t>& merged);

}  // namespace alloctrace::engine

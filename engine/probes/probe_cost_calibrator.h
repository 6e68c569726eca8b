#pragma once

#include <cstdint>
#include <functional>

#include "engine/engine.h"

namespace alloctrace::engine {

// Gives the CPU time that one probe hit costs on this machine as it is now, or 0 if that could not
// be measured.
using MeasureHitNs = std::function<uint64_t()>;

// It measures in a small child, which allocates under the very probes that other processes have and
// times itself. The result must not outlive the engine.
MeasureHitNs probe_cost_calibrator(Engine& engine);

// Call first in the main() of a program that is to measure this. The process on which it is
// measured is this same program started again: in that one, this never returns.
void serve_if_calibrator(int argc, char** argv);

}  // namespace alloctrace::engine

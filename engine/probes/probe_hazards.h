#pragma once

#include <string>
#include <vector>

#include "engine/probes/probe_catalog.h"

namespace alloctrace::engine {

inline constexpr const char* kGetsHooks = "hooks are being put into it";
// A debugger would take a breakpoint for the program's own byte, and write it back for good.
inline constexpr const char* kHasDebugger = "a debugger is attached, which probes would mislead";

// Why the process, as it is now, must not have these probes; empty if it may.
std::string find_probe_hazard(uint32_t pid, const std::vector<FileProbesRef>& probes);

}  // namespace alloctrace::engine

#pragma once

#include <string>
#include <vector>

#include "engine/probes/probe_plan.h"

namespace alloctrace::engine {

// OpenTelemetry's, then that of liballoctrace.so, whose notes describe the same probes with more
// arguments.
inline constexpr const char* kOtelProvider = "otel_memory";
inline constexpr const char* kOwnProvider = "alloctrace";

bool is_own_sampler(const symbolizer::ElfSummary& file);

// The file's sampler, if it has one: all of its probes, or none and the reason.
ProbePlan plan_sampler(const symbolizer::ElfSummary& file, const std::string& path);

}  // namespace alloctrace::engine

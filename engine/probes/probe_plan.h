#pragma once

#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/probes/probe_set.h"
#include "proto/recording.pb.h"
#include "symbolizer/elf_summary.h"

namespace alloctrace::engine {

// libc's mapping wrappers are probed only when they are the mapping source.
enum class ProbeKinds { kHeap, kWrappers, kSampler };

// The allocators in one file, and the probes that cover them.
struct ProbePlan {
  std::vector<proto::Allocator> allocators;
  std::vector<Probe> probes;
  bool in_program = false;  // it has a malloc that no preloaded library can stand in front of
};

// What to look for in every file.
symbolizer::InspectRequest allocator_symbols(const EngineOptions& options);

ProbePlan plan_probes(const symbolizer::ElfSummary& file, const std::string& path,
                      const EngineOptions& options, ProbeKinds kinds);

}  // namespace alloctrace::engine

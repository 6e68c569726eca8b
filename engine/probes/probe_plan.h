#pragma once

#include <array>
#include <string>
#include <vector>

#include "abi/injected.h"
#include "engine/options.h"
#include "engine/probes/entry_points.h"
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

// Symbols that tell Google's TCMalloc, gperftools' debugging build, and jemalloc's own operator
// new.
inline constexpr const char* kGoogleTcmallocMarker = "TCMallocInternalMalloc";
inline constexpr const char* kDebugTcmallocMarker = "_ZN11MallocBlock12kMagicMallocE";
inline constexpr const char* kJemallocOperatorsMarker = "_ZL9handleOOMmb";

// The functions that get a hook along with an allocator in their file.
inline constexpr std::array<std::pair<const char*, uint8_t>, 3> kOtherHooks{
    {{"prctl", ROLE_PRCTL}, {"syscall", ROLE_SYSCALL}, {"_dl_find_object", ROLE_FIND_OBJECT}}};

const symbolizer::Function* find_function(const symbolizer::ElfSummary& file,
                                          const std::string& name);

// The file's functions that hand out or take back blocks. They point into `file`.
struct HeapFunction {
  const symbolizer::Function* function;
  EntryPoint entry;
};
std::vector<HeapFunction> heap_functions(const symbolizer::ElfSummary& file);

// The file's function for ROLE_ALIGNED_NEW, or null.
const symbolizer::Function* find_rounding_new(const symbolizer::ElfSummary& file);

// What to look for in every file.
symbolizer::InspectRequest allocator_symbols(const EngineOptions& options);

ProbePlan plan_probes(const symbolizer::ElfSummary& file, const std::string& path,
                      const EngineOptions& options, ProbeKinds kinds);

}  // namespace alloctrace::engine

// The ways in which alloctrace can trace a program.
#pragma once

#include <string>
#include <vector>

namespace alloctrace::testing {

enum class Tracer { kNone, kRun, kUnprivilegedRun, kCapture, kAgent };

struct Mode {
  std::string name;
  Tracer tracer = Tracer::kNone;
  std::vector<std::string> flags;
};

inline std::vector<Mode> modes() {
  return {
      {"run", Tracer::kRun, {}},
      {"run_probes", Tracer::kRun, {"--heap-source", "probes"}},
      {"run_unprivileged", Tracer::kUnprivilegedRun, {}},
      {"run_unprivileged_leaks", Tracer::kUnprivilegedRun, {"--leaks"}},
      {"run_sampled", Tracer::kRun, {"--sample-bytes", "4K"}},
      {"run_sampler", Tracer::kRun, {"--sampler", "--sample-bytes", "4K"}},
      {"run_leaks", Tracer::kRun, {"--leaks"}},
      {"run_libc_mappings", Tracer::kRun, {"--mapping-source", "libc"}},
      {"capture", Tracer::kCapture, {}},
      {"capture_probes", Tracer::kCapture, {"--heap-source", "probes"}},
      {"capture_probes_sampled",
       Tracer::kCapture,
       {"--heap-source", "probes", "--sample-bytes", "4K"}},
      {"agent", Tracer::kAgent, {}},
  };
}

}  // namespace alloctrace::testing

#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "daemon/agent/pipeline.h"

namespace alloctrace::agent {

// A small child that allocates under the very probes that other processes have, and times itself.
// The cost of a hit depends on the CPU, on its mitigations and on how many processes have the
// probes. The gauge has had them longest, which makes its hits the dearest. One thread uses it.
class Gauge {
 public:
  static Result<std::unique_ptr<Gauge>> start(Pipeline& pipeline);
  ~Gauge();

  // The CPU time of one hit.
  Result<uint64_t> measure_ns();

 private:
  explicit Gauge(Pipeline& pipeline) : pipeline_(pipeline) {}

  Status spawn();
  Status attach();
  Result<uint64_t> await_answer() const;

  Pipeline& pipeline_;
  pid_t pid_ = 0;
  UniqueFd channel_;
  std::vector<ProbeCatalog::SetRef> sets_;
  std::vector<UniqueFd> events_;
};

}  // namespace alloctrace::agent

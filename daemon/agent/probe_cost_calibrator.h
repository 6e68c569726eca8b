#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/pipeline.h"

namespace alloctrace::daemon {

// A small child that allocates under the very probes that other processes have, and times itself.
// The cost of a hit depends on the CPU, on its mitigations and on how many processes have the
// probes. The gauge has had them longest, which makes its hits the dearest. One thread uses it.
class ProbeCostCalibrator {
 public:
  static Result<std::unique_ptr<ProbeCostCalibrator>> start(engine::Pipeline& pipeline);
  ~ProbeCostCalibrator();

  // The CPU time of one hit.
  Result<uint64_t> measure_ns();

 private:
  explicit ProbeCostCalibrator(engine::Pipeline& pipeline) : pipeline_(pipeline) {}

  Status spawn();
  Status attach();
  Result<uint64_t> await_answer() const;

  engine::Pipeline& pipeline_;
  pid_t pid_ = 0;
  UniqueFd channel_;
  std::vector<engine::ProbeCatalog::SetRef> sets_;
  std::vector<UniqueFd> events_;
};

}  // namespace alloctrace::daemon

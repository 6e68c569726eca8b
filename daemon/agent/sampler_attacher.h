#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/task_thread.h"
#include "daemon/agent/rules.h"
#include "engine/engine.h"

namespace alloctrace::daemon {

// Puts the sampler into the processes that the `attach` setting asks for. Each image gets one try,
// so that a user's `alloctrace detach` stands. Any thread may call it.
class SamplerAttacher {
 public:
  struct Candidate {
    uint32_t pid = 0;
    model::ImageId image = 0;
    Decision decision;
    uint64_t growth_bytes = 0;
  };

  explicit SamplerAttacher(engine::Engine& engine);

  // The work is done later, on a thread of its own.
  void consider(std::vector<Candidate> candidates);
  void forget(model::ImageId image);

  // Why its try failed; otherwise empty.
  std::string refusal(model::ImageId image);

 private:
  void attach(const Candidate& candidate);

  engine::Engine& engine_;
  std::mutex mutex_;
  std::map<model::ImageId, std::string> tried_;  // with the refusal
  TaskThread thread_;
};

}  // namespace alloctrace::daemon

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "model/model.h"

namespace alloctrace::daemon {

// Keeps the sum of the agent's profiles under a cap. `event_bytes` counts all that the model has
// been fed since the start. One thread at a time uses it.
class MemoryCap {
 public:
  using Evicted = std::vector<std::pair<uint32_t, model::ImageId>>;  // with their PIDs

  // Adding up visits every profile, which is not worth while as long as this is false.
  bool may_be_passed(uint64_t cap_bytes, uint64_t event_bytes, uint64_t now_ns) const;

  // First the stacks that hold nothing go. If that is not enough, it returns the largest profiles,
  // which are to begin again.
  Evicted enforce(model::Model& model, uint64_t cap_bytes, uint64_t event_bytes, uint64_t now_ns);

 private:
  // At the last sum:
  uint64_t total_bytes_ = 0;
  uint64_t event_bytes_ = 0;
  uint64_t summed_ns_ = 0;
};

}  // namespace alloctrace::daemon

#pragma once

#include <cstdint>

#include "daemon/agent/policy.h"
#include "proto/recording.pb.h"

namespace alloctrace::daemon {

// What the policy says of one process.
struct Decision {
  Treatment treatment = Treatment::kAuto;
  double budget = 0;
  uint32_t sample_bytes = 0;
  size_t rule = 0;  // the number, from 1, of the rule that set the treatment; 0 for the default
  Attach attach = Attach::kNever;

  bool operator==(const Decision&) const = default;
};

Decision decide(const Policy& policy, const proto::Process& process);

}  // namespace alloctrace::daemon

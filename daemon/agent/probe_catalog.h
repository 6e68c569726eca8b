#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "daemon/agent/held_code.h"
#include "daemon/agent/probe_plan.h"
#include "daemon/kernel/probe_set.h"

namespace alloctrace::agent {

// What can be probed in each file. Captures and the agent share a file's probes, so that a hit
// runs the programs once. Any thread may call it.
class ProbeCatalog {
 public:
  using SetRef = std::shared_ptr<const kernel::ProbeSet>;

  ProbeCatalog(const kernel::Programs& programs, kernel::Tracefs& tracefs,
               const EngineOptions& options);

  ProbePlan plan(HeldCode& code, ProbeKinds kinds);

  // Dropping the last reference to a set takes a good part of a second.
  Result<SetRef> set_for(const HeldCodeRef& code, ProbeKinds kinds);

  // The same probes in one process alone. An error where the engine or the kernel has no links.
  Result<std::vector<UniqueFd>> link(HeldCode& code, ProbeKinds kinds, pid_t pid);

 private:
  const kernel::Programs& programs_;
  kernel::Tracefs& tracefs_;
  const EngineOptions& options_;
  const symbolizer::InspectRequest symbols_;
  std::mutex worker_mutex_;
  symbolizer::Worker worker_;
  std::mutex sets_mutex_;
  std::map<std::pair<const HeldCode*, ProbeKinds>, std::weak_ptr<const kernel::ProbeSet>> sets_;
};

}  // namespace alloctrace::agent

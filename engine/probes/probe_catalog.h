#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "engine/mapped_module.h"
#include "engine/probes/probe_plan.h"
#include "sources/ebpf/probe_set.h"

namespace alloctrace::engine {

// What can be probed in each file. Captures and the agent share a file's probes, so that a hit
// runs the programs once. Any thread may call it.
class ProbeCatalog {
 public:
  using SetRef = std::shared_ptr<const ebpf::ProbeSet>;

  ProbeCatalog(const ebpf::Programs& programs, ebpf::Tracefs& tracefs,
               const EngineOptions& options);

  ProbePlan plan(MappedModule& code, ProbeKinds kinds);

  // Dropping the last reference to a set takes a good part of a second.
  Result<SetRef> set_for(const ModuleRef& code, ProbeKinds kinds);

  // The same probes in one process alone. An error where the engine or the kernel has no links.
  Result<std::vector<UniqueFd>> link(MappedModule& code, ProbeKinds kinds, pid_t pid);

 private:
  const ebpf::Programs& programs_;
  ebpf::Tracefs& tracefs_;
  const EngineOptions& options_;
  const symbolizer::InspectRequest symbols_;
  std::mutex worker_mutex_;
  symbolizer::Worker worker_;
  std::mutex sets_mutex_;
  std::map<std::pair<const MappedModule*, ProbeKinds>, std::weak_ptr<const ebpf::ProbeSet>> sets_;
};

}  // namespace alloctrace::engine

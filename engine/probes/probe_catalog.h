#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/task_thread.h"
#include "engine/event_source.h"
#include "engine/probes/breakpoints.h"
#include "engine/probes/probe_plan.h"

namespace alloctrace::engine {

// One kind of probes in one file, ready to be attached.
struct FileProbes {
  ModuleRef module;
  ProbeKinds kinds;
  bool in_program;  // see ProbePlan
  std::shared_ptr<const Breakpoints> breakpoints;
  std::unique_ptr<ProbeSet> set;
};

using FileProbesRef = std::shared_ptr<const FileProbes>;

// What can be probed in each file. Captures and the agent share a file's probes, so that a hit
// runs the programs once. Any thread may call it.
class ProbeCatalog {
 public:
  ProbeCatalog(EventSource& source, const EngineOptions& options);
  ~ProbeCatalog();

  const Result<symbolizer::ElfSummary>& summary_of(MappedModule& module);
  ProbePlan plan(MappedModule& module, ProbeKinds kinds);
  bool needs_ptrace(MappedModule& module);

  // Null if the plan has no probes. They must not outlive the catalog.
  Result<FileProbesRef> define(const ModuleRef& module, ProbeKinds kinds, const ProbePlan& plan);

  // Of all that are defined. It never waits for the kernel.
  std::vector<std::shared_ptr<const Breakpoints>> breakpoints();

 private:
  EventSource& source_;
  const EngineOptions& options_;
  const symbolizer::InspectRequest symbols_;
  std::mutex worker_mutex_;
  symbolizer::Worker worker_;
  std::mutex defined_mutex_;
  std::map<std::pair<const MappedModule*, ProbeKinds>, std::weak_ptr<const FileProbes>> defined_;
  std::mutex breakpoints_mutex_;
  std::vector<std::weak_ptr<const Breakpoints>> breakpoints_;
  TaskThread remover_;  // destroying a set takes a good part of a second
};

}  // namespace alloctrace::engine

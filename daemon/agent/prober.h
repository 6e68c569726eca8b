#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "base/task_thread.h"
#include "daemon/agent/held_code.h"
#include "daemon/agent/probe_plan.h"
#include "daemon/kernel/probe_set.h"

namespace alloctrace::agent {

// Finds the allocators in what traced processes map, and keeps probes on them. The work is done
// on its own thread, in the order of the calls; any thread may call.
class Prober {
 public:
  using Annotation = std::function<void(proto::Process&)>;
  using Annotate = std::function<void(model::ImageId, Annotation)>;

  // Code that an image could run from `time_ns` on.
  struct Sighting {
    uint32_t pid = 0;
    model::ImageId image = 0;
    uint64_t time_ns = 0;
    std::vector<model::CodeRef> code;
  };

  Prober(const kernel::Programs& programs, kernel::Tracefs& tracefs, const EngineOptions& options,
         Annotate annotate);
  ~Prober();

  // Puts probes into a process that is about to be watched, and waits for that.
  Status prepare(uint32_t pid, kernel::Heirs heirs, const std::vector<model::CodeRef>& code);

  // These two return false when the prober is too far behind to take more.
  bool image_started(uint32_t origin_pid, bool by_exec, Sighting sighting);
  bool code_mapped(Sighting sighting);

  void release(uint32_t pid);
  void await_idle();

 private:
  // Closing an event takes it from its heirs too, so they share it.
  struct Opened {
    std::shared_ptr<const kernel::ProbeSet> set;
    std::vector<UniqueFd> events;
  };

  struct Attachment {
    uint64_t since_ns = 0;
    std::vector<std::shared_ptr<const Opened>> opened;
  };

  struct Process {
    kernel::Heirs heirs = kernel::Heirs::kThreads;
    std::map<HeldCodeRef, Attachment> attachments;
  };

  ProbePlan plan_for(HeldCode& code);
  Result<std::shared_ptr<const kernel::ProbeSet>> set_for(const HeldCodeRef& code,
                                                          const ProbePlan& plan);
  Status open(uint32_t pid, kernel::Heirs heirs, const std::shared_ptr<const kernel::ProbeSet>& set,
              Attachment& attachment);
  Result<uint64_t> attach(uint32_t pid, const HeldCodeRef& code, const ProbePlan& plan);
  void inherit(uint32_t parent_pid, uint32_t pid, uint64_t time_ns);
  void examine(const Sighting& sighting);

  const kernel::Programs& programs_;
  kernel::Tracefs& tracefs_;
  const EngineOptions& options_;
  const symbolizer::InspectRequest symbols_;
  const Annotate annotate_;
  symbolizer::Worker worker_;
  std::map<uint32_t, Process> processes_;
  TaskThread thread_;
};

}  // namespace alloctrace::agent

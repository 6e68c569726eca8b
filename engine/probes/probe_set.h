#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <vector>

#include "abi/control.h"
#include "base/addresses.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::engine {

// Which new tasks take over a thread's events.
enum class InheritMode { kNone, kThreads, kThreadsAndChildren };

struct Probe {
  FileOffset offset;
  probe_site site;
  std::optional<sampler_site> sampler;
  FileOffset semaphore;  // a counter that the kernel raises while the probe is in; 0 for none

  bool has_return_probe() const { return site.ending != ENDS_AT_RET; }
};

// The probes of one file. They are in no process until events are opened on it, and come out when
// those are closed or the tracer dies. The events must be closed before the set is destroyed.
class ProbeSet {
 public:
  virtual ~ProbeSet() = default;

  virtual Result<std::vector<UniqueFd>> open(pid_t pid, InheritMode inherit) const = 0;

  // The same for many processes, each through one thread and without inheritance, in steps that
  // must be taken in order. The kernel holds up every fork while it visits each process that maps
  // the file, and this way it does so once per step. A thread that has ended gets no descriptor.
  virtual size_t steps() const = 0;
  virtual std::vector<UniqueFd> open_step(size_t step, std::span<const pid_t> threads) const = 0;

  // Before Linux 6.12 a task may swap inherited events with a relative, and lose its probes when
  // that one exits. Events opened on it with InheritMode::kNone are its own, and end the swapping.
  virtual bool children_need_own_events() const = 0;
};

}  // namespace alloctrace::engine

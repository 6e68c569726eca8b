#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "abi/control.h"
#include "base/addresses.h"
#include "base/result.h"
#include "sources/ebpf/perf_event.h"
#include "sources/ebpf/programs.h"
#include "sources/ebpf/tracefs.h"

namespace alloctrace::ebpf {

struct Probe {
  FileOffset offset;
  probe_site site;
  std::optional<sampler_site> sampler;
  FileOffset semaphore;  // see Tracefs::Place

  bool has_return_probe() const { return site.ending != ENDS_AT_RET; }
};

// The probes of one file, with the programs attached once. They are in no process until it is
// given to open(): one link per process would make every hit visit every process's link.
class ProbeSet {
 public:
  // `probes` have distinct offsets. `programs` and `tracefs` must outlive the set.
  static Result<std::unique_ptr<ProbeSet>> create(const Programs& programs, Tracefs& tracefs,
                                                  int file_fd, std::span<const Probe> probes);
  ProbeSet(const ProbeSet&) = delete;
  ProbeSet& operator=(const ProbeSet&) = delete;
  ~ProbeSet();

  // The breakpoints stay in the process until the result is dropped, which must happen before
  // the set is, or until the tracer dies.
  Result<std::vector<UniqueFd>> open(pid_t pid, InheritMode heirs) const;

  // The same for many processes, each through one thread and without heirs, in steps that must be
  // taken in order. The kernel holds up every fork while it visits each process that maps the
  // file, and this way it does so once per step. A thread that has ended gets no descriptor.
  size_t steps() const { return events_.size(); }
  std::vector<UniqueFd> open_step(size_t step, std::span<const pid_t> threads) const;

  // Before Linux 6.12 a task may swap inherited events with a relative, and lose its probes when
  // that one exits. Events opened on it with InheritMode::kNone are its own, and end the swapping.
  bool heirs_need_own_events() const { return !pins_events_; }

 private:
  struct Event {
    Tracefs::Event definition;
    UniqueFd holder;
    UniqueFd link;
  };

  ProbeSet(const Programs& programs, Tracefs& tracefs) : programs_(programs), tracefs_(tracefs) {}

  Status add_events(int file_fd, std::vector<Probe> probes, bool on_return);
  Status attach_program(Event& event, bool on_return);
  perf_event_attr attributes(const Event& event, InheritMode heirs) const;

  const Programs& programs_;
  Tracefs& tracefs_;
  std::vector<Event> events_;  // in the order in which they go into a process
  std::vector<uint64_t> site_keys_;
  bool pins_events_ = false;
};

}  // namespace alloctrace::ebpf

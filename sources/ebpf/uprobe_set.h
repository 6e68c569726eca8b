#pragma once

#include <sys/types.h>

#include <memory>
#include <span>
#include <vector>

#include "engine/event_source.h"
#include "sources/ebpf/perf_event.h"
#include "sources/ebpf/programs.h"
#include "sources/ebpf/tracefs.h"

namespace alloctrace::ebpf {

// Tracefs events with the program attached once, and one perf event for each thread. A BPF link for
// each process would make every hit visit every process's link.
class UprobeSet final : public engine::ProbeSet {
 public:
  // `programs` and `tracefs` must outlive the set, and `span` lasts as long.
  static Result<std::unique_ptr<engine::ProbeSet>> create(const Programs& programs,
                                                          Tracefs& tracefs, int file_fd,
                                                          std::span<const engine::Probe> probes,
                                                          engine::Subscription span);
  UprobeSet(const UprobeSet&) = delete;
  UprobeSet& operator=(const UprobeSet&) = delete;
  ~UprobeSet() override;

  Result<std::vector<UniqueFd>> open(pid_t pid, InheritMode inherit) const override;
  size_t steps() const override { return events_.size(); }
  std::vector<UniqueFd> open_step(size_t step, std::span<const pid_t> threads) const override;
  bool children_need_own_events() const override { return !pins_events_; }

 private:
  struct Event {
    Tracefs::Event definition;
    UniqueFd holder;
    UniqueFd link;
  };

  UprobeSet(const Programs& programs, Tracefs& tracefs) : programs_(programs), tracefs_(tracefs) {}

  Status add_events(int file_fd, std::vector<engine::Probe> probes, bool on_return);
  Status attach_program(Event& event, bool on_return);
  perf_event_attr attributes(const Event& event, InheritMode inherit) const;

  const Programs& programs_;
  Tracefs& tracefs_;
  std::vector<Event> events_;  // in the order in which they go into a process
  std::vector<uint64_t> site_keys_;
  engine::Subscription span_;
  bool pins_events_ = false;
};

}  // namespace alloctrace::ebpf

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/probes/probe_catalog.h"

namespace alloctrace::engine {

// The perf events that keep probes in each process, through every thread. Children inherit them
// from the kernel, and keep them through exec; this table follows suit. One thread owns it.
class AttachmentTable {
 public:
  using Filter = std::function<bool(const FileProbes&)>;
  using Retired = std::shared_ptr<const void>;  // events that are closed with it

  // Since when the process has had the probes without a gap.
  std::optional<uint64_t> attached_since(uint32_t pid, const FileProbesRef& probes) const;
  std::vector<FileProbesRef> probes_in(uint32_t pid) const;
  uint32_t marks_of(uint32_t pid) const;  // MARK_OWN and MARK_INHERITED

  Result<uint64_t> attach(uint32_t pid, const FileProbesRef& probes, InheritMode inherit);
  void record_fork(uint32_t parent_pid, uint32_t pid, uint64_t time_ns);

  // Relatives keep the events that they share, so this suits a process that has lost them or ended.
  void forget(uint32_t pid, const Filter& filter);

  // An inherited event leaves a process only when it is closed for all, so the relatives that share
  // it are given new ones. Keep the result until the forks made so far have been recorded: those
  // children have only the old events. It is null if nothing matched.
  Retired detach(uint32_t pid, const Filter& filter);

 private:
  struct Events {
    FileProbesRef probes;  // outlives the descriptors
    std::vector<UniqueFd> fds;
  };

  struct Attachment {
    InheritMode inherit = InheritMode::kNone;
    uint64_t since_ns = 0;
    uint64_t own_since_ns = 0;                // see ProbeSet::children_need_own_events
    std::optional<uint64_t> former_since_ns;  // of the events that these took over from
    std::weak_ptr<const void> former;         // while those are open
    std::vector<std::shared_ptr<const Events>> events;
  };

  static Status open(uint32_t pid, const FileProbesRef& probes, InheritMode inherit,
                     Attachment& attachment);
  static Result<Attachment> open_anew(uint32_t pid, const FileProbesRef& probes,
                                      InheritMode inherit);

  std::map<uint32_t, std::map<FileProbesRef, Attachment>> processes_;
};

}  // namespace alloctrace::engine

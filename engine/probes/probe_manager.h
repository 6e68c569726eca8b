#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/task_thread.h"
#include "engine/probes/probe_catalog.h"

namespace alloctrace::engine {

// Finds the allocators in what traced processes map, and keeps probes on them. The work is done
// on its own thread, in the order of the calls; any thread may call.
class ProbeManager {
 public:
  using Annotation = std::function<void(proto::Process&)>;
  using Annotate = std::function<void(model::ImageId, Annotation)>;

  // Code that an image could run from `time_ns` on.
  struct ModuleLoadEvent {
    uint32_t pid = 0;
    model::ImageId image = 0;
    uint64_t time_ns = 0;
    std::vector<model::CodeRef> code;
  };

  // What a capture needs of a process and its heirs. They get all that any capture has asked for.
  struct HeapWish {
    bool every_call = false;
    bool sampler = false;
    bool calls_without_sampler = false;
  };

  // `annotate` is told of the allocators and the command lines that are found; it may be empty.
  ProbeManager(const ebpf::Programs& programs, ProbeCatalog& catalog, ProbeKinds kinds,
               Annotate annotate);

  // Puts probes into a process that is about to be watched, and waits for that.
  Status prepare(uint32_t pid, ebpf::InheritMode heirs, const std::vector<model::CodeRef>& code,
                 HeapWish wish = {true, false, false});

  // A privileged exec takes a process's events away. After a barred one it gets no others, until
  // the next prepare().
  enum class Start { kFork, kExec, kPrivilegedExec, kBarredExec };

  // These two return false when the prober is too far behind to take more.
  bool image_started(uint32_t origin_pid, Start start, ModuleLoadEvent sighting);
  bool code_mapped(ModuleLoadEvent sighting);

  // The process has forked, or its main thread has exited: links no longer suit it.
  void outgrow_links(uint32_t pid);

  // `condition`, if any, is asked when its turn comes, so no prepare() can come between.
  void release(uint32_t pid, std::function<bool()> condition = {});
  void await_idle();

 private:
  // Closing an event takes it from its heirs too, so they share it.
  struct Opened {
    std::shared_ptr<const ebpf::ProbeSet> set;
    std::vector<UniqueFd> events;
  };

  struct Attachment {
    uint64_t since_ns = 0;
    uint64_t own_since_ns = 0;                // see ProbeSet::heirs_need_own_events
    std::optional<uint64_t> former_since_ns;  // of the events that these took over from
    std::vector<std::shared_ptr<const Opened>> opened;
    std::shared_ptr<const std::vector<UniqueFd>> links;  // in place of those
  };

  using Subject = std::pair<ModuleRef, ProbeKinds>;

  struct Process {
    ebpf::InheritMode heirs = ebpf::InheritMode::kThreads;
    HeapWish wish;
    bool may_link = false;
    bool barred = false;
    std::string emulator_problem;
    bool has_sampler = false;  // with probes on it, since its last exec
    std::map<Subject, Attachment> attachments;
    // All that may be in it. A relative can keep an event open that its attachments have dropped.
    std::vector<std::weak_ptr<const Opened>> carried;
  };

  Status open(uint32_t pid, ebpf::InheritMode heirs,
              const std::shared_ptr<const ebpf::ProbeSet>& set, Attachment& attachment);
  Result<Attachment> open_anew(uint32_t pid, ebpf::InheritMode heirs,
                               const std::shared_ptr<const ebpf::ProbeSet>& set);
  std::optional<ProbeKinds> call_probes_for(const Process& process) const;
  Result<uint64_t> attach(uint32_t pid, const Subject& subject);
  Status cover(const ModuleLoadEvent& sighting, ProbeKinds kinds,
               std::vector<proto::Allocator>& found);
  void adopt_sampler(uint32_t pid);
  Status cover_all(const ModuleLoadEvent& sighting, std::vector<proto::Allocator>& found);
  void replace_links(uint32_t pid, bool without_gap);
  void withdraw(uint32_t pid);
  void inherit(uint32_t parent_pid, uint32_t pid, uint64_t time_ns);
  void examine(const ModuleLoadEvent& sighting);

  const ebpf::Programs& programs_;
  ProbeCatalog& catalog_;
  const ProbeKinds kinds_;
  const Annotate annotate_;
  std::map<uint32_t, Process> processes_;
  TaskThread thread_;
};

}  // namespace alloctrace::engine

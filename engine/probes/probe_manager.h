#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/task_thread.h"
#include "engine/probes/attachment_table.h"
#include "engine/probes/batch_attachment.h"

namespace alloctrace::engine {

// Code that an image could run from `time_ns` on.
struct ModuleLoadEvent {
  uint32_t pid = 0;
  model::ImageId image = 0;
  uint64_t time_ns = 0;
  std::vector<model::CodeRef> code;
};

// Which probes a process is to have as it loads code. It gets all that anyone has asked for.
struct ProbeRequest {
  bool every_call = false;
  bool sampler = false;
  bool calls_without_sampler = false;
  bool wrappers = false;  // libc's mapping functions
  InheritMode inherit = InheritMode::kThreads;
};

// The probes that would serve the agent best in one process.
struct ProbeSelection {
  std::vector<FileProbesRef> probes;
  std::vector<proto::Allocator> allocators;
  std::string problem;            // why it has no probes
  bool problem_may_pass = false;  // without any change to its code
  bool by_sampler = false;
  bool sampler_would_serve = false;
};

// A recorder that is ready to count its process's calls.
struct RecorderStart {
  ModuleLoadEvent process;               // with all its code
  std::vector<model::CodeRef> in_reach;  // the files whose allocators its hooks stand in front of
  std::function<void()> begin;           // is called unless the process gets probes instead
  std::function<void()> stop;            // is called once it has probes, now or later
};

// Attaches and detaches all probes. It finds the allocators in what processes map, and keeps
// probes out of a process that could notice them. The work is done on its own thread, in the order
// of the calls; any thread may call.
class ProbeManager {
 public:
  // Changes what captures say of an image.
  using Annotate = std::function<void(model::ImageId, std::function<void(proto::Process&)>)>;

  ProbeManager(EventSource& source, const EngineOptions& options, Annotate annotate);

  // For captures, and for the agent's mapping wrappers: probes that follow the process's code.

  // Puts probes into a process that is about to be watched, and waits for that. A request for
  // wrappers alone is the agent's, and outlasts those of captures.
  Status attach(uint32_t pid, const ProbeRequest& request, const std::vector<model::CodeRef>& code);

  // A privileged exec takes a process's events away. After one that must not be probed, probes stay
  // detached until the next attach().
  enum class Start { kFork, kExec, kPrivilegedExec, kUnprobableExec };

  // These two return false when the manager is too far behind to take more.
  bool image_started(uint32_t origin_pid, Start start, ModuleLoadEvent event);
  bool code_mapped(ModuleLoadEvent event);

  // `condition`, if any, is asked when its turn comes, so no attach() can come between.
  void detach_heap_probes(uint32_t pid, std::function<bool()> condition = {});
  void forget(uint32_t pid);

  // For `run`, which leaves to a process's recorder what that can see. The ingest thread calls
  // these, and `done` is called when the process may go on.

  void recorder_started(RecorderStart start, const std::function<void()>& done);
  // `extent` says whether it misses some calls or all, for the reason in `problem`.
  enum class Missed { kSome, kAll };
  void recorder_misses(ModuleLoadEvent process, Missed extent, std::string problem,
                       const std::function<void()>& done);

  // For a program of which nothing is known but that its allocator was not seen.
  void list_unseen(model::ImageId image, const std::string& problem);

  // For the agent's allocator probes, which the governor decides on.

  // It parses files on the caller's thread.
  ProbeSelection select(uint32_t pid, const std::vector<model::CodeRef>& code);
  // Returns the CPU time that it took.
  uint64_t attach_batch(const std::vector<BatchAttachmentRef>& batch);
  // Detaching may wait for the kernel. Closing the attachment first does it on the caller's thread.
  void detach(BatchAttachmentRef attachment);

  // For holds (see abi/holds.h).

  // Erases the breakpoints that the held call would reveal. It waits for nothing.
  void protect(const hold_request& request, bool is_paused);
  // Detaches the probes that it would reveal. True if some are out only once the events so far
  // have been ingested and the manager is idle.
  bool step_aside(const hold_request& request);
  // Later loads of this file need no hold, where that is so.
  void mark_prepared(uint32_t pid, const file_key& file, const model::CodeRef& code);

  bool needs_ptrace(const model::CodeRef& code) { return catalog_.needs_ptrace(*module_of(code)); }
  bool has_allocator_probes(uint32_t pid);
  ProbeCatalog& catalog() { return catalog_; }
  void await_idle();

 private:
  struct Recorder {
    enum class State { kAbsent, kExpected, kRecording };

    State state = State::kAbsent;
    std::string problem;               // why it is absent, or misses some calls
    std::vector<model::CodeRef> code;  // all that the image has mapped, until it has probes
    std::vector<model::CodeRef> in_reach;
    std::function<void()> stop;
    std::string program;  // its path, while the recorder is expected
  };

  struct Process {
    ProbeRequest request;         // of captures
    bool wraps_children = false;  // for the agent: it and its descendants have the wrappers probed
    model::ImageId image = 0;
    uint32_t forked_from = 0;  // until it execs
    bool is_privileged = false;
    bool has_sampler = false;  // with probes on it, since its last exec
    std::string hazard;        // why its image must have no probes
    Recorder recorder;
  };

  // These are in recorder_coverage.cc.
  Recorder recorder_after_exec(uint32_t pid, bool is_privileged) const;
  std::string why_out_of_reach(const Recorder& recorder, const model::CodeRef& file,
                               const ProbePlan& plan);
  bool cover_by_recorder(const ModuleLoadEvent& event, std::vector<proto::Allocator>& found);
  void go_over_to_probes(const ModuleLoadEvent& event, std::string reason);
  void describe_anew(const ModuleLoadEvent& event);
  bool has_been_replaced(const ModuleLoadEvent& event) const;
  Process& process_of_recorder(const ModuleLoadEvent& event);

  Result<uint64_t> attach_file(uint32_t pid, const FileProbesRef& probes);
  Status cover(const ModuleLoadEvent& event, ProbeKinds kinds,
               std::vector<proto::Allocator>& found);
  Status cover_all(const ModuleLoadEvent& event, std::vector<proto::Allocator>& found);
  void examine(const ModuleLoadEvent& event);
  void record_command_line(const ModuleLoadEvent& event, bool privileged);
  void detach_where(uint32_t pid, const AttachmentTable::Filter& filter);
  void detach_all(uint32_t pid, const std::string& hazard);
  std::vector<FileProbesRef> all_attached(uint32_t pid) const;
  bool probes_allocator_of(uint32_t pid) const;
  FileProbesRef find_attached(uint32_t pid, const file_key& file) const;
  void detach_if_exposed(uint32_t pid, const file_key& file);
  void update_marks(uint32_t pid, uint32_t also = 0);
  void post_surely(const TaskThread::Task& task);

  EventSource& source_;
  const EngineOptions& options_;
  const Annotate annotate_;
  ProbeCatalog catalog_;
  AttachmentTable attachments_;
  std::map<uint32_t, Process> processes_;
  std::multimap<uint32_t, BatchAttachmentRef> batched_;
  std::multimap<uint32_t, AttachmentTable::Retired> retired_;  // in order, for each process
  std::vector<std::weak_ptr<const FileProbes>> common_;        // see MARK_COMMON
  TaskThread thread_;
};

}  // namespace alloctrace::engine

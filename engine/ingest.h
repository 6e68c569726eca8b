#pragma once

#include <absl/container/flat_hash_map.h>

#include "engine/batch.h"
#include "engine/deferred_walks.h"
#include "engine/engine.h"
#include "engine/privileged_execs.h"
#include "engine/probes/probe_manager.h"
#include "engine/recorder_frames.h"
#include "engine/runtimes/runtime_events.h"
#include "engine/shared_segments.h"
#include "model/model.h"

namespace alloctrace::engine {

// Told, on the ingest thread, of what happens in the agent's scope.
class ScopeListener {
 public:
  virtual void image_started(uint32_t pid, model::ImageId image, uint64_t time_ns) = 0;
  virtual void image_ended(uint32_t pid, const model::ImageEnd& end,
                           std::unique_ptr<model::ContinuousProfile> continuous,
                           const proto::Losses& shared_losses) = 0;
  virtual void code_changed(uint32_t pid) = 0;
  virtual void thread_exited(uint32_t pid, uint32_t thread, uint64_t time_ns) = 0;

 protected:
  ~ScopeListener() = default;
};

// Feeds the model from batches, and tells the probe manager and the unwind table loader of new
// code. One thread owns it, and does no file I/O.
class Ingest {
 public:
  Ingest(EventSource& source, UnwindTableLoader& tables, Runtimes& runtimes, ProbeManager& probes,
         const EngineOptions& options)
      : source_(source),
        tables_(tables),
        probes_(probes),
        probes_wrappers_(options.mapping_source == MappingSource::kLibc),
        privileged_execs_(source),
        walks_(tables),
        runtimes_(runtimes, tables, model_.spaces()),
        recorder_frames_(options.recorder_library) {}

  void set_listener(ScopeListener* listener) { listener_ = listener; }
  void set_recorders(RecorderSource* recorders) { recorders_ = recorders; }
  void apply(Batch& batch);

  model::Model& model() { return model_; }

  // Has the probe manager look at all that a watched process has mapped.
  void examine_process(uint32_t pid, uint64_t time_ns);

  // Tells BPF of the language runtimes among the files whose unwind tables are ready.
  void find_runtimes(uint32_t pid);

  // Takes a capture's probes out if no capture watches the process, and stops tracing it if the
  // agent does not either.
  void drop_if_unwatched(uint32_t pid);

  // Brings the loss counters that the kernel keeps into the model.
  void collect_losses();

  EngineStatus status();

 private:
  std::optional<RecorderSource::Hooks> hooks_in(model::ImageId image) const;
  bool queue_heap_call(const event_header& event);
  void flush_heap_calls();
  void apply(const TaskEvent& event);
  void apply(const event_header& event);
  void apply_call(const call_event& event);
  void apply_mapping(const call_event& event, const model::RawStack& stack);
  void apply_sample(const code_sample_event& event);
  void apply_refusal(const call_event& event, const model::RawStack& stack);
  void rename(model::ImageId image, const TaskEvent& event, const std::string& name);
  void map_code(const TaskEvent& event, const model::CodeMapping& mapping);
  void start_image(const process_event& event);
  void end_image(const process_event& event);
  std::optional<ModuleLoadEvent> load_event(uint32_t pid, model::ImageId image, uint64_t time_ns,
                                            const model::CodeRef& only = nullptr);
  void count_unprobed_unless(bool accepted);

  EventSource& source_;
  UnwindTableLoader& tables_;
  ProbeManager& probes_;
  const bool probes_wrappers_;  // in the agent's scope
  PrivilegedExecs privileged_execs_;
  ScopeListener* listener_ = nullptr;
  RecorderSource* recorders_ = nullptr;
  model::Model model_;
  DeferredWalks walks_;
  RuntimeEvents runtimes_;
  RecorderFrames recorder_frames_;
  SharedSegments segments_;
  std::vector<model::HeapCall> heap_calls_;  // their stacks lie in the present batch
  // The new program is being mapped; no image has it yet. True if it has lost its perf events.
  absl::flat_hash_map<uint32_t, bool> in_exec_;
  absl::flat_hash_map<uint32_t, proto::Refusal::Circumstances> memory_limits_;  // by thread
  EngineStatus totals_;
  uint64_t running_lost_events_ = 0;
  uint64_t collected_processes_ = 0;
  uint64_t collected_syscalls_ = 0;
};

}  // namespace alloctrace::engine

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/capture.h"
#include "engine/event_source.h"
#include "engine/injector.h"
#include "engine/options.h"

namespace alloctrace::engine {

class ProbeManager;
class Runtimes;
class Symbolizer;
class TraceConfigMerger;
class UnwindTableLoader;

struct EngineStatus {
  uint64_t events = 0;           // taken in since the start
  uint64_t deferred_stacks = 0;  // finished by the daemon because BPF had no rules yet
  uint64_t lost_events = 0;
  uint64_t lost_processes = 0;
  uint64_t lost_perf_records = 0;
  uint64_t traced_processes = 0;
  uint64_t files_parsed = 0;
  bool return_probes = false;
};

// Turns a source's events into recordings. Data goes one way:
//
//   source -> ingest -> model -> snapshot -> symbolizer -> Recording
//               |-> probe manager, unwind table loader -> source
//
// Any thread may call it.
class Engine {
 public:
  // Files are parsed while `open_source` runs, since both take a while.
  using OpenSource = std::function<Result<std::unique_ptr<EventSource>>()>;
  static Result<std::unique_ptr<Engine>> create(const EngineOptions& options,
                                                const OpenSource& open_source);
  ~Engine();

  // Returns when the hooks or probes are in. Errors: kNotFound for no such process, kInvalid for a
  // kernel thread, a thread's ID or the tracer itself. A process with no supported allocator is no
  // error: its recording says so and holds its mappings.
  Result<std::unique_ptr<Capture>> start(const CaptureOptions& options);

  EngineStatus status();

  // The kernel's word on which program `pid` runs: it changes at each exec. 0 if it is not traced.
  uint32_t image_of(pid_t pid) const;

  // Names the frames, and adds the host and the engine's settings. It may take seconds.
  proto::Recording symbolize(model::Snapshot snapshot);

  // A snapshot is going to have this frame. Its debug information is read meanwhile.
  void prepare_names(const ModuleRef& module, FileOffset offset);

  // Returns when the probe manager has dealt with all that has happened so far.
  void settle();

  // Returns when the process's code has its probes and unwind tables. The process must be stopped,
  // or its allocators may have been used before their probes were in. With `only`, that is claimed
  // for the file at that address alone.
  void catch_up(uint32_t pid, const std::function<bool()>& is_stopped,
                std::optional<RuntimeAddress> only);

  // Returns when BPF can walk the Java frames of the process, if it is a JVM that has started.
  void await_jvm(uint32_t pid);

  // Ends the workers and drops the tables that have not been used since the last call.
  void release_idle_memory();

  // Once, before any capture of a running process. Without one, captures have only probes.
  void set_injector(std::unique_ptr<Injector> injector) { injector_ = std::move(injector); }
  Injector* injector() { return injector_.get(); }

  // What captures and the agent are made from.
  const EngineOptions& options() const { return options_; }
  EventSource& source() { return *source_; }
  Pipeline& pipeline() { return *pipeline_; }
  UnwindTableLoader& tables() { return *tables_; }
  Runtimes& runtimes() { return *runtimes_; }
  ProbeManager& probes() { return *probes_; }
  TraceConfigMerger& configs() { return *configs_; }

 private:
  explicit Engine(EngineOptions options);

  void finish_hold(const hold_request& request, const std::function<bool()>& is_paused);

  const EngineOptions options_;
  std::unique_ptr<EventSource> source_;
  std::unique_ptr<UnwindTableLoader> tables_;
  std::unique_ptr<Runtimes> runtimes_;
  std::unique_ptr<TraceConfigMerger> configs_;
  std::unique_ptr<Symbolizer> symbolizer_;
  std::unique_ptr<Pipeline> pipeline_;
  std::unique_ptr<ProbeManager> probes_;
  std::unique_ptr<Injector> injector_;
  Subscription holds_;
  std::mutex captures_mutex_;  // held while a capture starts or is taken down
};

}  // namespace alloctrace::engine

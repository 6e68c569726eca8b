#pragma once

#include <cstdint>
#include <functional>

#include "base/result.h"
#include "daemon/dumps/ended_processes.h"
#include "daemon/metrics/metrics_snapshot.h"
#include "proto/recording.pb.h"

namespace alloctrace::model {
class Model;
class ContinuousProfile;
}  // namespace alloctrace::model

namespace alloctrace::engine {
class Engine;
class Pipeline;
}  // namespace alloctrace::engine

namespace alloctrace::daemon {

// Takes snapshots of the agent's profiles for scrapers, and keeps the counts of those that end in
// between. It must not outlive its engine. One thread at a time may read.
class MetricsCollector {
 public:
  explicit MetricsCollector(engine::Engine& engine);
  MetricsCollector(const MetricsCollector&) = delete;
  MetricsCollector& operator=(const MetricsCollector&) = delete;
  ~MetricsCollector();

  // These block the ingest thread for a few processes at a time, and read no process's /proc.
  Result<MetricsSnapshot> read_processes(uint64_t least_growth_bytes);
  // `wants_frames` says whether the stack with a key is to be named. It runs on the ingest thread.
  using WantsFrames = std::function<bool(uint64_t key)>;
  Result<MetricsSnapshot> read_with_stacks(uint64_t least_growth_bytes,
                                           const WantsFrames& wants_frames);

  const EndedProcesses& ended() const { return ended_; }

 private:
  using AddStacks = std::function<void(model::ContinuousProfile&, ProcessMetrics&)>;
  Result<MetricsSnapshot> read(uint64_t least_growth_bytes, const AddStacks& add_stacks);

  // On the ingest thread.
  void count(model::ContinuousProfile& continuous, const Labels& labels, uint64_t oom_kills);
  // Returns the cause of its death, if that is one that would get a dump.
  std::optional<proto::Postmortem::Cause> note_end(model::Model& model, uint32_t image,
                                                   model::ContinuousProfile& continuous);
  void retire(model::Model& model, uint32_t image, model::ContinuousProfile& continuous);
  void read_process(model::Model& model, model::ContinuousProfile& continuous,
                    uint64_t least_growth_bytes, ProcessMetrics& process);

  engine::Engine& engine_;
  engine::Pipeline& pipeline_;
  CountsByLabels counted_;  // the ingest thread's
  EndedProcesses ended_;
};

}  // namespace alloctrace::daemon

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "base/result.h"
#include "daemon/metrics/metrics_snapshot.h"
#include "proto/recording.pb.h"

namespace alloctrace::model {
class Model;
class ContinuousProfile;
}  // namespace alloctrace::model

namespace alloctrace::engine {
class Pipeline;
}

namespace alloctrace::daemon {

class FrameNames;

// Reads the agent's ledgers for scrapers, and keeps what each had counted when it is given up. It
// must not outlive its engine. One thread at a time may call read(), and another name().
class MetricsCollector {
 public:
  explicit MetricsCollector(engine::Pipeline& pipeline);
  MetricsCollector(const MetricsCollector&) = delete;
  MetricsCollector& operator=(const MetricsCollector&) = delete;
  ~MetricsCollector();

  // Whether the stack with this key is to be named. It is asked on the ingest thread.
  using WantsFrames = std::function<bool(uint64_t key)>;

  // It takes the ingest thread for a few processes at a time, and reads no process's /proc. With a
  // null `wants_frames`, the reading has no stacks.
  Result<MetricsSnapshot> read(uint64_t least_growth_bytes, const WantsFrames& wants_frames);

  // A recording of nothing but these stacks of `reading`, in this order, named. A frame that has
  // been named before costs next to nothing; others may take seconds.
  proto::Recording name(const MetricsSnapshot& reading, std::span<const uint32_t> stacks);

 private:
  // On the ingest thread.
  void count(model::ContinuousProfile& standing, const Owner& owner, uint64_t oom_kills);
  void retire(model::Model& model, uint32_t image, model::ContinuousProfile& standing);
  ProcessMetrics read_process(model::Model& model, model::ContinuousProfile& standing,
                              uint64_t least_growth_bytes);

  engine::Pipeline& pipeline_;
  std::unique_ptr<FrameNames> names_;
  std::map<Owner, Counts> counted_;  // the ingest thread's
};

}  // namespace alloctrace::daemon

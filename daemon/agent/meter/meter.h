#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "base/result.h"
#include "daemon/agent/meter/reading.h"
#include "proto/recording.pb.h"

namespace alloctrace::model {
class Model;
class Standing;
}  // namespace alloctrace::model

namespace alloctrace::agent {

class FrameNames;
class Pipeline;

// Reads the agent's ledgers for scrapers, and keeps what each had counted when it is given up. It
// must not outlive its engine. One thread at a time may call read(), and another name().
class Meter {
 public:
  explicit Meter(Pipeline& pipeline);
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();

  // Whether the stack with this key is to be named. It is asked on the ingest thread.
  using WantsFrames = std::function<bool(uint64_t key)>;

  // It takes the ingest thread for a few processes at a time, and reads no process's /proc. With a
  // null `wants_frames`, the reading has no stacks.
  Result<Reading> read(uint64_t least_growth_bytes, const WantsFrames& wants_frames);

  // A recording of nothing but these stacks of `reading`, in this order, named. A frame that has
  // been named before costs next to nothing; others may take seconds.
  proto::Recording name(const Reading& reading, std::span<const uint32_t> stacks);

 private:
  // On the ingest thread.
  void count(model::Standing& standing, const Owner& owner, uint64_t oom_kills);
  void retire(model::Model& model, uint32_t image, model::Standing& standing);
  MeteredProcess read_process(model::Model& model, model::Standing& standing,
                              uint64_t least_growth_bytes);

  Pipeline& pipeline_;
  std::unique_ptr<FrameNames> names_;
  std::map<Owner, Counts> counted_;  // the ingest thread's
};

}  // namespace alloctrace::agent

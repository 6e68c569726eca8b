#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/symbolizer.h"

namespace alloctrace::daemon {

// Remembers what the namer said of each frame, so that a new stack of known frames needs no worker.
// It holds no file open, and forgets those that the agent has let go. One thread at a time may use
// it.
class FrameNames {
 public:
  explicit FrameNames(engine::Symbolizer& namer) : namer_(namer) {}

  // See MetricsCollector::name().
  proto::Recording name(model::Snapshot& source, std::span<const uint32_t> stacks);

 private:
  struct KnownLocation {
    std::string function;
    std::string file;
    uint32_t line = 0;
  };
  struct KnownFrame {
    proto::Frame frame;  // without its locations
    std::vector<KnownLocation> locations;
  };
  struct KnownModule {
    proto::Module module;
    std::weak_ptr<model::CodeRef::element_type> code;
    absl::flat_hash_map<uint64_t, KnownFrame> frames;  // by offset
  };

  void learn(model::Snapshot& wanted);
  void recall(model::Snapshot& wanted);

  engine::Symbolizer& namer_;
  absl::flat_hash_map<uint64_t, KnownModule> modules_;  // by Code::key
  size_t frames_known_ = 0;
};

// Whether a later try could name it: a perf map grows, and a worker may have been short of time.
inline bool may_be_named_later(const proto::Frame& frame) {
  return frame.unnamed() == proto::Frame::UNNAMED_GENERATED_CODE ||
         frame.unnamed() == proto::Frame::UNNAMED_WORKER_FAILED;
}

}  // namespace alloctrace::daemon

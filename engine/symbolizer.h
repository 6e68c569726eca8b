#pragma once

#include <memory>
#include <mutex>

#include "engine/options.h"
#include "model/snapshot.h"
#include "symbolizer/worker.h"

namespace alloctrace::engine {

// Names the frames of snapshots, one snapshot at a time, on the caller's thread.
class Symbolizer {
 public:
  explicit Symbolizer(const EngineOptions& options);

  proto::Recording name(model::Snapshot snapshot);

  // Ends the worker, whose cache keeps files open, unless it has been used since
  // the last call.
  void rest_if_unused();

 private:
  const EngineOptions& options_;
  const symbolizer::InspectRequest symbols_;
  std::mutex mutex_;
  bool used_ = false;
  std::unique_ptr<symbolizer::Worker> worker_;
};

}  // namespace alloctrace::engine

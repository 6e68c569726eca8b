#pragma once

#include <memory>
#include <mutex>

#include "daemon/agent/options.h"
#include "daemon/model/profile.h"
#include "symbolizer/worker.h"

namespace alloctrace::agent {

// Names the frames of snapshots, one snapshot at a time, on the caller's thread.
class Namer {
 public:
  explicit Namer(const EngineOptions& options);

  proto::Recording name(model::Snapshot snapshot);

  // Ends the worker, whose cache keeps files and their mounts in use.
  void rest();

 private:
  const EngineOptions& options_;
  const symbolizer::InspectRequest symbols_;
  std::mutex mutex_;
  std::unique_ptr<symbolizer::Worker> worker_;
};

}  // namespace alloctrace::agent

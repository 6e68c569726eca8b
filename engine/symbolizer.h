#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/task_thread.h"
#include "engine/mapped_module.h"
#include "engine/options.h"
#include "model/snapshot.h"
#include "symbolizer/worker.h"

namespace alloctrace::engine {

// Names the frames of snapshots, one snapshot at a time, on the caller's thread.
class Symbolizer {
 public:
  explicit Symbolizer(const EngineOptions& options);

  proto::Recording name(model::Snapshot snapshot);

  // Has the worker parse a file in the background, which it then keeps. Only the first few files
  // are worth that, since its cache is small. One thread at a time may call it.
  void prepare(const ModuleRef& module, FileOffset offset);

  // Ends the worker, whose cache keeps files open, unless it has been used since
  // the last call.
  void rest_if_unused();

 private:
  const EngineOptions& options_;
  const symbolizer::InspectRequest symbols_;
  std::mutex mutex_;
  bool used_ = false;
  std::unique_ptr<symbolizer::Worker> worker_;
  std::map<uint64_t, std::string> packages_;  // of the prepared files, which take a while to find
  std::vector<uint64_t> prepared_;            // keys of code
  std::optional<TaskThread> preparer_;
};

}  // namespace alloctrace::engine

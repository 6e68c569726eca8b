#pragma once

#include <cstdint>
#include <optional>

#include "model/model.h"

namespace alloctrace::engine {

// The allocator calls that processes record themselves (see abi/recorder.h). They wait in each
// process's ring, and not in a batch, so a process that is ahead of ingest waits for it. Only the
// ingest thread calls this.
class RecorderSource {
 public:
  // When an image's hooks were counting its calls.
  struct Hooks {
    uint64_t return_address = 0;  // is on the stack while a hook is in the allocator
    uint64_t start_ns = UINT64_MAX;
    uint64_t stop_ns = UINT64_MAX;
  };

  // Applies every call that has been recorded by now.
  virtual void drain(model::Model& model) = 0;

  // The same for an image that has ended, whose ring then goes.
  virtual void finish(model::Model& model, model::ImageId image) = 0;

  virtual std::optional<Hooks> hooks_in(model::ImageId image) const = 0;

 protected:
  ~RecorderSource() = default;
};

}  // namespace alloctrace::engine

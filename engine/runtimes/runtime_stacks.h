#pragma once

#include <span>
#include <string>

#include "abi/runtimes.h"
#include "model/events.h"

namespace alloctrace::engine {

// Takes what one image sends of its language runtimes. Only the ingest thread calls it.
class RuntimeStacks {
 public:
  virtual void add_description(std::string description) = 0;

  // The stack with its runtime frames in it. It is valid until the next call.
  virtual model::RawStack merge(const model::RawStack& native,
                                std::span<const runtime_frame> frames) = 0;

 protected:
  ~RuntimeStacks() = default;
};

}  // namespace alloctrace::engine

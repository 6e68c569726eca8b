#pragma once

#include "engine/runtimes/merge_frames.h"
#include "engine/runtimes/runtime_stacks.h"

namespace alloctrace::shm {

// In place of a process's runtimes. A frame's offset is its object's number.
class NumberedFrames final : public engine::RuntimeStacks {
 public:
  static constexpr uint64_t kPythonLoop = 0x400800;

  void add_description(std::string /*description*/) override {}

  model::RawStack merge(const model::RawStack& native,
                        std::span<const runtime_frame> frames) override {
    model::RawStack stack = engine::merge_frames(
        native, frames, {.loop = {{kPythonLoop, 1}}}, {},
        [](const runtime_frame& frame, uint64_t) { return model::kRuntimeFrames + frame.object; },
        merged_);
    stack.runtime_code = &code_;
    return stack;
  }

 private:
  const model::CodeRef code_ =
      std::make_shared<model::Code>(proto::Module::KIND_RUNTIME, "[python]");
  std::vector<uint64_t> merged_;
};

}  // namespace alloctrace::shm

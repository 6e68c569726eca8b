#pragma once

#include <absl/container/node_hash_set.h>

#include <mutex>
#include <vector>

#include "engine/mapped_module.h"
#include "model/snapshot.h"
#include "symbolizer/runtimes/runtime.h"

namespace alloctrace::engine {

// The module that one process's runtime frames lie in. A frame's offset is its index here, which it
// gets before its names are known. Any thread may use it.
class RuntimeCode final : public MappedModule {
 public:
  RuntimeCode(std::string language, UnwindTableStore& store);

  // What stands for that frame in a model::RawStack. No other code has it.
  uint64_t address_of(uint32_t index) const { return first_address_ + index; }

  void set_names(uint32_t index, const std::vector<symbolizer::SourceFrame>& calls);

  // Names the recording's frames that lie in modules of this kind. Returns, for each frame,
  // whether it may hide inlined calls.
  static std::vector<bool> name_frames(const std::vector<model::CodeRef>& code,
                                       proto::Recording& recording);

 private:
  struct Call {
    const std::string* function;
    const std::string* file;
    uint32_t line;
    bool may_hide_calls;
  };

  const uint64_t first_address_;
  mutable std::mutex mutex_;
  absl::node_hash_set<std::string> texts_;
  size_t bytes_ = 0;
  std::vector<std::vector<Call>> frames_;
};

}  // namespace alloctrace::engine

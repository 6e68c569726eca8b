#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "model/events.h"
#include "proto/recording.pb.h"

namespace alloctrace::model {

// A recording whose frames are not yet named, and the code to name them from. Several profiles can
// be written into one; they share its modules and frames.
class Snapshot {
 public:
  Snapshot();

  // Null `code` is the unknown module.
  uint32_t add_frame(const CodeRef& code, uint64_t offset);

  proto::Recording& recording() { return recording_; }
  const std::vector<CodeRef>& code() const { return code_; }  // by module

 private:
  proto::Recording recording_;
  std::vector<CodeRef> code_;
  absl::flat_hash_map<const Code*, uint32_t> modules_;
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, uint32_t> frames_;
};

}  // namespace alloctrace::model

#pragma once

#include <absl/container/btree_map.h>

#include <utility>

#include "model/events.h"

namespace alloctrace::engine {

// The System V segments that processes were seen to attach. shmdt is given only an address, so this
// supplies the size.
class SharedSegments {
 public:
  void attach(const model::EventContext& caller, const model::MappingCall& call) {
    if (attached_.size() >= kMaxSegments) attached_.erase(attached_.begin());
    attached_[{caller.image, call.start}] = {call.bytes, caller.time_ns};
  }

  // `call` has BPF's estimate of the size, which stands for a segment that was inherited or is
  // older than the trace. The result spares whatever has since been mapped over a part of the
  // segment.
  model::MappingCall detach(model::ImageId image, model::MappingCall call) {
    const auto found = attached_.find({image, call.old_start});
    if (found == attached_.end()) {
      call.began_ns = 0;
    } else if (found->second.time_ns <= call.began_ns) {
      call.old_bytes = found->second.bytes;
      call.began_ns = found->second.time_ns;
      attached_.erase(found);
    }
    return call;
  }

  void forget(model::ImageId image) {
    attached_.erase(attached_.lower_bound({image, {}}), attached_.lower_bound({image + 1, {}}));
  }

 private:
  static constexpr size_t kMaxSegments = 100'000;

  struct Segment {
    uint64_t bytes = 0;
    uint64_t time_ns = 0;
  };

  absl::btree_map<std::pair<model::ImageId, RuntimeAddress>, Segment> attached_;
};

}  // namespace alloctrace::engine

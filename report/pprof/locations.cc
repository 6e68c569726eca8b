#include "report/pprof/locations.h"

#include <algorithm>

#include "base/stable_hash.h"

namespace alloctrace::report {

// Never 0, and below 2^63. Two of a thousand modules share a range with a chance of 0.4%, and
// their frames are then confused only if they also have the same offset.
uint64_t pprof_mapping_start(const proto::Module& module) {
  constexpr uint64_t kRanges = INT64_MAX / kPprofMappingBytes - 1;
  return (1 + stable_hash(module.build_id(), stable_hash(module.path())) % kRanges) *
         kPprofMappingBytes;
}

uint64_t pprof_offset(std::string_view name) { return stable_hash(name) % kPprofMappingBytes; }

PprofLocation pprof_location(const DisplayStacks& stacks, uint32_t first) {
  // A frame is another location when its innermost inlined calls are the allocator's, and hidden.
  constexpr uint32_t kMaxHidden = (kPprofMappingBytes >> 32) - 1;
  uint32_t hidden = 0;
  while (hidden < std::min(first, kMaxHidden) && stacks.frame(first - hidden - 1).inlined) ++hidden;
  const DisplayFrame& frame = stacks.frame(first);
  PprofLocation location{
      &stacks.module(frame),
      uint64_t{hidden} << 32 | (stacks.recorded(frame).file_offset() & UINT32_MAX),
      {frame}};
  while (location.calls.back().inlined) location.calls.push_back(stacks.frame(++first));
  return location;
}

}  // namespace alloctrace::report

#include "engine/recorder_frames.h"

#include "abi/injected.h"

namespace alloctrace::engine {

std::optional<model::RawStack> RecorderFrames::remove_from(const event_header& event,
                                                           model::RawStack stack,
                                                           const model::AddressSpace& space,
                                                           const RecorderSource::Hooks& hooks) {
  if (is_counted_by_hooks(event, hooks)) return std::nullopt;
  if (event.heap != 0) return stack;
  const bool is_heap_call = event.role <= ROLE_REALLOCATE &&
                            (event.type == EVENT_ALLOCATED || event.type == EVENT_REFUSED);
  addresses_.clear();
  for (const uint64_t address : stack.addresses) {
    const auto position = space.locate({address});
    if (!position ||
        ((*position->code)->path != library_path_ && (*position->code)->path != INJECTED_PATH)) {
      addresses_.push_back(address);
    } else if (address + 1 == hooks.return_address) {
      // A hook calls the allocator only to record the call, which may have begun before the probes.
      if (is_heap_call) return std::nullopt;
      stack.allocator_frames = static_cast<uint32_t>(addresses_.size());
    } else if (addresses_.empty()) {
      return std::nullopt;
    }
  }
  stack.addresses = addresses_;
  stack.allocator_frames = std::min<uint32_t>(stack.allocator_frames, addresses_.size());
  return stack;
}

}  // namespace alloctrace::engine

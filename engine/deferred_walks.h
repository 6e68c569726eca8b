#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <vector>

#include "abi/events.h"
#include "engine/runtimes/runtime_events.h"
#include "engine/unwind_table_loader.h"
#include "model/address_spaces.h"

// The part of a stack that BPF copied, in order of address.
struct unwind_memory {
  std::vector<chunk_event> chunks;
};

namespace alloctrace::engine {

// Finishes the walks that BPF could not, over copies of the stack that are dropped straight
// afterwards. The ingest thread owns it.
class DeferredWalks {
 public:
  explicit DeferredWalks(UnwindTableLoader& tables) : tables_(tables) {}

  void begin(const deferred_event& event, const model::AddressSpace& space);
  void add(const chunk_event& chunk);
  void forget(model::ImageId image);

  // The whole stack of `event`. One that had to be finished is valid only until the next call.
  model::RawStack stack_of(const call_event& event, const model::AddressSpaces& spaces,
                           RuntimeEvents& runtimes);

 private:
  struct Pending {
    model::ImageId image = 0;
    unwind_walk walk{};
    unwind_memory memory;
  };

  void finish(Pending& pending, const event_header& event, const model::AddressSpace& space,
              RuntimeEvents& runtimes);
  bool take_java_frames(Pending& pending, const event_header& event, RuntimeEvents& runtimes);

  UnwindTableLoader& tables_;
  absl::flat_hash_map<uint32_t, Pending> by_thread_;
  std::array<__u64, UNWIND_MAX_FRAMES> frames_{};
};

}  // namespace alloctrace::engine

#pragma once

#include <absl/container/flat_hash_map.h>

#include "abi/events.h"
#include "engine/runtimes/runtimes.h"
#include "engine/unwind_table_loader.h"
#include "model/address_spaces.h"

namespace alloctrace::engine {

// Finds the runtimes in the processes that BPF traces, and puts their frames into its stacks. The
// ingest thread owns it.
class RuntimeEvents {
 public:
  RuntimeEvents(Runtimes& runtimes, const UnwindTableLoader& tables,
                const model::AddressSpaces& spaces)
      : runtimes_(runtimes), tables_(tables), spaces_(spaces) {}

  // Whether the image has a runtime. It looks again if that may have changed.
  bool look_at(uint32_t pid, model::ImageId image) {
    return tables_.runtimes_found() != 0 && find(pid, image).runtimes != nullptr;
  }

  // The same. Null if it has none.
  ProcessRuntimes* of(const event_header& event) {
    return look_at(event.pid, event.image) ? images_[event.image].runtimes.get() : nullptr;
  }

  // Frames from the rest of a deferred walk, whose stack is merged next.
  void add_deferred(std::span<const runtime_frame> frames) {
    deferred_.insert(deferred_.end(), frames.begin(), frames.end());
  }

  void add(const runtime_frames_event& event);
  void add(const description_event& event);
  void forget(model::ImageId image);

  // `native` is the stack of `event`. The result is valid until the next call.
  model::RawStack merge(const call_event& event, const model::RawStack& native);

 private:
  struct Image {
    uint64_t space_version = 0;
    uint64_t runtimes_found = 0;
    std::shared_ptr<ProcessRuntimes> runtimes;
    // By thread.
    absl::flat_hash_map<uint32_t, std::vector<runtime_frame>> frames;
    absl::flat_hash_map<uint32_t, std::string> descriptions;
  };

  Image& find(uint32_t pid, model::ImageId image);

  Runtimes& runtimes_;
  const UnwindTableLoader& tables_;
  const model::AddressSpaces& spaces_;
  absl::flat_hash_map<model::ImageId, Image> images_;
  std::vector<runtime_frame> deferred_;
};

}  // namespace alloctrace::engine

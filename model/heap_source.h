// Allocator probes and samplers see the same blocks, so a HeapTracker takes one source and no
// other.
#pragma once

#include <cstdint>
#include <optional>

#include "abi/arch.h"
#include "model/events.h"

namespace alloctrace::model {

// In rising order of preference. A sampler's number is the top byte of its blocks' keys.
enum class HeapSource : uint8_t { kProbes = 0, kForeignSampler = 254, kOwnSampler = 255 };

inline HeapSource source_of(BlockKey block) {
  const auto source = static_cast<HeapSource>(block >> HEAP_ID_SHIFT);
  return source >= HeapSource::kForeignSampler ? source : HeapSource::kProbes;
}

// The mean interval at which a Poisson process would give the sample its weight. 0 for a block
// that was too sure to be chosen to tell.
uint32_t implied_interval(const Allocation& sample);

// The most preferred source that covers the process.
HeapSource best_source(const proto::Process& process);

// The first allocator whose blocks are missing from the figures of `source`, with its problem.
std::optional<proto::Allocator> find_unseen_allocator(HeapSource source,
                                                      const proto::Process& process);

// Leaves in the process's list of allocators only what is true of figures from `source`.
void restrict_allocators(HeapSource source, proto::Process& process);

}  // namespace alloctrace::model

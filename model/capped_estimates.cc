#include "model/capped_estimates.h"

#include <algorithm>
#include <cmath>

#include "base/addresses.h"
#include "model/block.h"
#include "proto/uint128.h"

namespace alloctrace::model {
namespace {

// Rounds down, so that the parts never add up to more than their whole.
struct ScaleDown {
  uint64_t size = 0;
  uint64_t estimate = 0;

  uint64_t operator()(uint64_t figure) const {
    return static_cast<uint64_t>(__uint128_t{figure} * size / estimate);
  }
  void operator()(proto::Uint128& area) const {
    const __uint128_t whole = proto::load(area);
    proto::store(whole / estimate * size + (*this)(static_cast<uint64_t>(whole % estimate)), &area);
  }
  void operator()(proto::Amount& blocks) const {
    blocks.set_bytes((*this)(blocks.bytes()));
    blocks.set_count(std::max<uint64_t>((*this)(blocks.count()), 1));
  }
};

void cap_resident(uint64_t size, proto::Process& process) {
  ScaleDown scale{size};
  for (const proto::Usage& usage : process.usage()) scale.estimate += usage.resident().bytes();
  if (scale.estimate <= size) return;
  for (proto::Usage& usage : *process.mutable_usage()) {
    if (!usage.has_resident()) continue;
    const uint64_t pages = scale(usage.resident().count());
    usage.mutable_resident()->set_count(pages);
    usage.mutable_resident()->set_bytes(pages * kPageBytes);
    usage.set_grown_bytes(std::min(usage.grown_bytes(), static_cast<int64_t>(pages * kPageBytes)));
  }
}

void cap_heap(uint64_t size, uint64_t sample_bytes, proto::Process& process) {
  ScaleDown scale{size};
  double variance = 0;
  for (const proto::Usage& usage : process.usage()) {
    if (usage.peak().count() == 0) continue;
    const uint64_t block_bytes = std::max<uint64_t>(usage.peak().bytes() / usage.peak().count(), 1);
    const double chance = chance_of_sampling(block_bytes, static_cast<uint32_t>(sample_bytes));
    scale.estimate += usage.peak().bytes();
    variance += static_cast<double>(usage.peak().bytes()) * block_bytes * (1 - chance) / chance;
  }
  if (!exceeds_by_chance(scale.estimate, variance, size)) return;
  for (proto::Usage& usage : *process.mutable_usage()) {
    if (usage.has_live()) scale(*usage.mutable_live());
    if (usage.has_peak()) scale(*usage.mutable_peak());
    if (usage.has_byte_nanoseconds()) scale(*usage.mutable_byte_nanoseconds());
    if (usage.has_block_nanoseconds()) scale(*usage.mutable_block_nanoseconds());
  }
  for (proto::TimelineSpan& span : *process.mutable_timeline()) {
    span.set_live_bytes(scale(span.live_bytes()));
    span.set_max_live_bytes(scale(span.max_live_bytes()));
    scale(*span.mutable_byte_nanoseconds());
    for (auto& band : *span.mutable_bands()) scale(*band.mutable_byte_nanoseconds());
  }
}

}  // namespace

bool exceeds_by_chance(uint64_t estimate, double variance, uint64_t size) {
  constexpr double kErrorsOfChance = 3;
  return estimate > size &&
         static_cast<double>(estimate - size) <= kErrorsOfChance * std::sqrt(variance);
}

// In a larger process, scaling would only take from the figures that are sure.
void cap_estimates(uint64_t sample_bytes, proto::Process& process) {
  const auto is_tiny = [](uint64_t size, uint64_t sample_weight) {
    constexpr uint64_t kFewSamples = 4;
    return size != 0 && size < kFewSamples * sample_weight;
  };
  const uint64_t size = process.end_anonymous_bytes() + process.end_swap_bytes();
  if (is_tiny(size, kBytesPerPageSample)) cap_resident(size, process);
  const uint64_t greatest_size = std::max(size, process.peak_anonymous_bytes());
  sample_bytes = std::max(sample_bytes, process.sampler().sample_bytes());
  if (is_tiny(greatest_size, sample_bytes)) cap_heap(greatest_size, sample_bytes, process);
}

}  // namespace alloctrace::model

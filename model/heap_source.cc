#include "model/heap_source.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace alloctrace::model {
namespace {

HeapSource source_named(std::string_view name) {
  if (name == kOwnSamplerName) return HeapSource::kOwnSampler;
  return name == kForeignSamplerName ? HeapSource::kForeignSampler : HeapSource::kProbes;
}

// Empty if the sampler is taken to stand in front of the allocator.
std::string_view why_unseen(HeapSource source, const proto::Allocator& allocator,
                            const proto::Process& process) {
  if (allocator.name() == "pool") return "the sampler is used in place of allocator probes";
  if (allocator.name() == "go") return allocator.problem();
  const std::string& name = allocator.name();
  const bool is_bundled = (name == "jemalloc" || name == "tcmalloc" || name == "mimalloc") &&
                          base_name(allocator.path()).find(name) == std::string_view::npos;
  if (source == HeapSource::kOwnSampler &&
      (is_bundled || allocator.path() == process.executable())) {
    return "it is linked into that file, where the sampler cannot stand in front of it";
  }
  return {};
}

}  // namespace

uint32_t implied_interval(const Allocation& sample) {
  const auto bytes = static_cast<double>(sample.bytes);
  const double chance = bytes / static_cast<double>(sample.weighted_bytes);
  if (chance > 0.9) return 0;
  return static_cast<uint32_t>(
      std::min<double>(std::round(-bytes / std::log1p(-chance)), UINT32_MAX));
}

HeapSource best_source(const proto::Process& process) {
  HeapSource best = HeapSource::kProbes;
  for (const proto::Allocator& allocator : process.allocators()) {
    if (allocator.covered()) best = std::max(best, source_named(allocator.name()));
  }
  return best;
}

std::optional<proto::Allocator> find_unseen_allocator(HeapSource source,
                                                      const proto::Process& process) {
  for (const proto::Allocator& allocator : process.allocators()) {
    if (source_named(allocator.name()) != HeapSource::kProbes) continue;
    const bool by_probes = source == HeapSource::kProbes;
    const std::string_view problem =
        by_probes ? allocator.problem() : why_unseen(source, allocator, process);
    if (by_probes ? allocator.covered() : problem.empty()) continue;
    proto::Allocator unseen = allocator;
    unseen.set_problem(std::string(problem));
    return unseen;
  }
  return {};
}

void restrict_allocators(HeapSource source, proto::Process& process) {
  google::protobuf::RepeatedPtrField<proto::Allocator> kept;
  for (proto::Allocator allocator : process.allocators()) {
    const HeapSource its_own = source_named(allocator.name());
    if (its_own == HeapSource::kProbes && source != HeapSource::kProbes) {
      allocator.set_problem(std::string(why_unseen(source, allocator, process)));
      if (allocator.problem().empty()) continue;
      allocator.set_covered(false);
    } else if (its_own != source && allocator.covered()) {
      continue;
    }
    *kept.Add() = std::move(allocator);
  }
  process.mutable_allocators()->Swap(&kept);
}

}  // namespace alloctrace::model

#include "model/heap_source.h"

#include <algorithm>
#include <cmath>

#include "abi/injected.h"
#include "base/text.h"

namespace alloctrace::model {
namespace {

using proto::Allocator;

HeapSource source_of_kind(Allocator::Kind kind) {
  if (kind == Allocator::KIND_OWN_SAMPLER) return HeapSource::kOwnSampler;
  return kind == Allocator::KIND_FOREIGN_SAMPLER ? HeapSource::kForeignSampler
                                                 : HeapSource::kProbes;
}

// Whether an allocator that ships as a library of its own is part of some other file.
bool is_bundled(const Allocator& allocator) {
  const auto file_lacks = [&](std::string_view word) {
    return base_name(allocator.path()).find(word) == std::string_view::npos;
  };
  switch (allocator.kind()) {
    case Allocator::KIND_JEMALLOC: return file_lacks("jemalloc");
    case Allocator::KIND_TCMALLOC: return file_lacks("tcmalloc");
    case Allocator::KIND_MIMALLOC: return file_lacks("mimalloc");
    default: return false;
  }
}

// Empty if the sampler is taken to stand in front of the allocator.
std::string_view why_unseen(HeapSource source, const proto::Allocator& allocator,
                            const proto::Process& process) {
  if (allocator.kind() == Allocator::KIND_POOL)
    return "the sampler is used in place of allocator probes";
  if (allocator.kind() == Allocator::KIND_GO) return allocator.problem();
  if (std::ranges::count(process.allocators(), INJECTED_PATH, &Allocator::path) != 0)
    return allocator.problem();
  if (source == HeapSource::kOwnSampler &&
      (is_bundled(allocator) || allocator.path() == process.executable())) {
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
    if (allocator.covered()) best = std::max(best, source_of_kind(allocator.kind()));
  }
  return best;
}

std::optional<proto::Allocator> find_unseen_allocator(HeapSource source,
                                                      const proto::Process& process) {
  for (const proto::Allocator& allocator : process.allocators()) {
    if (source_of_kind(allocator.kind()) != HeapSource::kProbes) continue;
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
    const HeapSource its_own = source_of_kind(allocator.kind());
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

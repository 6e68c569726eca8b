#include "engine/probes/sampler_plan.h"

#include <algorithm>
#include <set>

#include "proto/allocator_kind.h"

namespace alloctrace::engine {
namespace {

// Returns what is wrong with the first probe that cannot be used.
std::string add_sampler_probes(const symbolizer::ElfSummary& file, bool is_own,
                               std::string_view name, std::vector<Probe>& probes) {
  const std::string_view provider = is_own ? kOwnProvider : kOtelProvider;
  const bool allocates = name == "alloc";
  const size_t arguments = (allocates ? 3 : 1) + (is_own ? 1 : 0);
  const probe_site site{
      .role = static_cast<uint8_t>(allocates ? ROLE_SAMPLED_ALLOC : ROLE_SAMPLED_FREE),
      .heap = static_cast<uint8_t>(is_own ? HEAP_OF_OWN_SAMPLER : HEAP_OF_FOREIGN_SAMPLER)};
  std::set<FileOffset> seen;  // the linker may have folded equal functions into one
  for (const symbolizer::UsdtProbe& probe : file.usdt_probes) {
    if (probe.provider != provider || probe.name != name) continue;
    if (probe.arguments.size() < arguments) {
      return fmt::format(
          "the probe {}:{} cannot be used: {}", provider, name,
          probe.problem.empty() ? fmt::format("it needs {} arguments", arguments) : probe.problem);
    }
    if (!seen.insert(probe.offset).second) continue;
    sampler_site forms{};
    std::copy_n(probe.arguments.begin(), arguments, forms.arguments);
    probes.push_back(
        {.offset = probe.offset, .site = site, .sampler = forms, .semaphore = probe.semaphore});
  }
  return seen.empty() ? fmt::format("it has no probe {}:{}", provider, name) : "";
}

}  // namespace

bool is_own_sampler(const symbolizer::ElfSummary& file) {
  return std::ranges::count(file.usdt_probes, kOwnProvider, &symbolizer::UsdtProbe::provider) != 0;
}

ProbePlan plan_sampler(const symbolizer::ElfSummary& file, const std::string& path) {
  ProbePlan plan;
  if (file.usdt_probes.empty()) return plan;
  const bool is_own = is_own_sampler(file);
  std::string problem = add_sampler_probes(file, is_own, "alloc", plan.probes);
  if (problem.empty()) problem = add_sampler_probes(file, is_own, "free", plan.probes);
  if (!problem.empty()) plan.probes.clear();
  proto::Allocator& sampler = plan.allocators.emplace_back(proto::make_allocator(
      is_own ? proto::Allocator::KIND_OWN_SAMPLER : proto::Allocator::KIND_FOREIGN_SAMPLER));
  sampler.set_path(path);
  sampler.set_covered(problem.empty());
  sampler.set_problem(problem);
  return plan;
}

}  // namespace alloctrace::engine

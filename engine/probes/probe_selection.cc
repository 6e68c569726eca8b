// Which of a process's probes the agent would take: a sampler's if it has one, else its
// allocators'.
#include <algorithm>

#include "engine/injected_copies.h"
#include "engine/probes/emulator_detection.h"
#include "engine/probes/probe_hazards.h"
#include "engine/probes/probe_manager.h"

namespace alloctrace::engine {
namespace {

using Plans = std::vector<std::pair<ModuleRef, ProbePlan>>;

auto has_allocator(proto::Allocator::Kind kind) {
  return [kind](const Plans::value_type& file) {
    return std::ranges::count(file.second.allocators, kind, &proto::Allocator::kind) != 0;
  };
}

void add_to_selection(ProbeCatalog& catalog, const Plans& plans, ProbeKinds kinds,
                      ProbeSelection& selection) {
  for (const auto& [module, plan] : plans) {
    // The size that aligned new asked for is not worth probes in the host's C++ library.
    if (plan.allocators.empty()) continue;
    const auto probes = catalog.define(module, kinds, plan);
    if (probes && *probes) selection.probes.push_back(*probes);
    for (proto::Allocator allocator : plan.allocators) {
      if (!probes) {
        allocator.set_covered(false);
        allocator.set_problem(probes.error().message);
      }
      if (!allocator.covered()) selection.problem = allocator.problem();
      selection.allocators.push_back(std::move(allocator));
    }
  }
}

// Its hooks are in the allocators themselves, but only in those that were there at the time.
ProbeSelection select_injected(ProbeCatalog& catalog, uint32_t pid, const InjectedCopy& copy,
                               const Plans& calls, Plans samplers) {
  std::erase_if(samplers, [&](const auto& file) {
    return file.first->path != INJECTED_PATH || file.first->identity.inode != copy.inode;
  });
  ProbeSelection selection{.problem = "its sampler cannot be read", .by_sampler = true};
  add_to_selection(catalog, samplers, ProbeKinds::kSampler, selection);
  for (const auto& [module, plan] : calls) {
    const bool is_hooked =
        std::ranges::count(copy.header.hooked_files, module->identity.inode) != 0;
    for (proto::Allocator allocator : plan.allocators) {
      if (allocator.kind() != proto::Allocator::KIND_GO) {
        allocator.set_covered(is_hooked && allocator.kind() != proto::Allocator::KIND_POOL);
        allocator.set_problem(is_hooked ? "" : "it was loaded after the sampler was attached");
      }
      selection.allocators.push_back(std::move(allocator));
    }
  }
  if (std::string hazard = find_probe_hazard(pid, selection.probes); !hazard.empty())
    return {.problem = std::move(hazard), .problem_may_pass = true};
  return selection;
}

}  // namespace

ProbeSelection ProbeManager::select(uint32_t pid, const std::vector<model::CodeRef>& code) {
  using proto::Allocator;
  if (std::string problem = emulator_problem(code); !problem.empty())
    return {.problem = std::move(problem)};
  Plans calls;
  Plans samplers;
  for (const model::CodeRef& file : code) {
    calls.emplace_back(module_of(file), catalog_.plan(*module_of(file), ProbeKinds::kHeap));
    samplers.emplace_back(module_of(file), catalog_.plan(*module_of(file), ProbeKinds::kSampler));
  }
  const auto is_injected = [](const auto& file) { return file.first->path == INJECTED_PATH; };
  if (std::ranges::any_of(samplers, is_injected)) {
    for (const InjectedCopy& copy : find_injected_copies(static_cast<pid_t>(pid))) {
      if (copy.has_sampler()) return select_injected(catalog_, pid, copy, calls, samplers);
    }
    std::erase_if(samplers, is_injected);
  }
  const bool can_preload =
      std::ranges::none_of(calls, [](const auto& file) { return file.second.in_program; });
  const bool by_own =
      can_preload && std::ranges::any_of(samplers, has_allocator(Allocator::KIND_OWN_SAMPLER));
  std::erase_if(samplers, has_allocator(by_own ? Allocator::KIND_FOREIGN_SAMPLER
                                               : Allocator::KIND_OWN_SAMPLER));

  ProbeSelection selection{.problem = "no supported allocator"};
  add_to_selection(catalog_, samplers, ProbeKinds::kSampler, selection);
  selection.by_sampler = !selection.probes.empty();
  selection.sampler_would_serve =
      !selection.by_sampler && std::ranges::any_of(calls, [](const auto& file) {
        return !file.second.allocators.empty() && !file.second.probes.empty();
      });
  if (selection.by_sampler) {
    for (auto& [module, plan] : calls) plan.probes.clear();  // their allocators are still listed
  }
  add_to_selection(catalog_, calls, ProbeKinds::kHeap, selection);
  if (std::string hazard = find_probe_hazard(pid, selection.probes); !hazard.empty())
    return {.problem = std::move(hazard), .problem_may_pass = true};
  return selection;
}

}  // namespace alloctrace::engine

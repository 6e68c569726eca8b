#include "engine/probes/probe_plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "engine/probes/entry_points.h"
#include "engine/probes/sampler_plan.h"
#include "proto/allocator_kind.h"

namespace alloctrace::engine {
namespace {

using proto::Allocator;
using symbolizer::ElfSummary;
using symbolizer::Function;

const std::vector<std::string> kMuslMarkers{"__dls3", "__libc_malloc_impl", "__init_libc"};

Allocator::Kind kind_of(Family family) {
  switch (family) {
    case Family::kJemalloc: return Allocator::KIND_JEMALLOC;
    case Family::kTcmalloc: return Allocator::KIND_TCMALLOC;
    case Family::kMimalloc: return Allocator::KIND_MIMALLOC;
    default: return Allocator::KIND_OTHER_MALLOC;
  }
}

// Whose the unprefixed functions are. Unspecified when the file has no malloc.
Allocator::Kind owner_of_malloc(const ElfSummary& file) {
  const Function* malloc = find_function(file, "malloc");
  if (malloc == nullptr) malloc = find_function(file, "__libc_malloc");
  if (malloc == nullptr) return Allocator::KIND_UNSPECIFIED;
  if (find_function(file, "mallocx") != nullptr) return Allocator::KIND_JEMALLOC;
  if (find_function(file, "mi_malloc") != nullptr && file.soname.starts_with("libmimalloc")) {
    return Allocator::KIND_MIMALLOC;
  }
  for (const Function& alias : file.functions) {
    const auto known = entry_points().find(alias.name);
    if (alias.entry == malloc->entry && known != entry_points().end() &&
        known->second.family != Family::kAny) {
      return kind_of(known->second.family);
    }
  }
  if (std::ranges::count(file.markers, kGoogleTcmallocMarker) != 0) return Allocator::KIND_TCMALLOC;
  if (std::ranges::find_first_of(file.markers, kMuslMarkers) != file.markers.end())
    return Allocator::KIND_MUSL;
  return find_function(file, "__libc_malloc") != nullptr ? Allocator::KIND_GLIBC
                                                         : Allocator::KIND_OTHER_MALLOC;
}

bool is_libc(Allocator::Kind kind) {
  return kind == Allocator::KIND_GLIBC || kind == Allocator::KIND_MUSL;
}

// The C++ library's own operators go through malloc.
bool belongs_to_heap(const EntryPoint& entry, Allocator::Kind malloc_owner) {
  return entry.site.role < ROLE_MMAP &&
         (entry.family != Family::kAny || (malloc_owner != Allocator::KIND_UNSPECIFIED &&
                                           !(entry.is_cxx_operator && is_libc(malloc_owner))));
}

// Gathers probes. Aliases share one, and the cautious reading of an address wins.
class ProbeList {
 public:
  explicit ProbeList(const EngineOptions& options) : options_(options) {}

  // Returns why some of the function's calls will not be seen; empty if all will.
  std::string add(const Function& function, probe_site site, bool may_unwind) {
    // Before Linux 7.2 a probe on a `call` does not push on the shadow stack, which kills the
    // process at the next return.
    if (function.probe_is_on_call && options_.shadow_stacks) {
      return fmt::format("{} begins with a call, where a probe could break a shadow stack",
                         printable(function.name));
    }
    const bool ends_at_ret = !options_.return_probes || may_unwind || site.role == ROLE_FREE;
    site.ending = ends_at_ret ? ENDS_AT_RET : ENDS_IN_RETURN_PROBE;
    const Entry entry{&function, site};
    const auto [known, added] = entries_.try_emplace(function.probe, entry);
    if (!added && may_unwind) known->second = entry;
    if (!ends_at_ret || site.role == ROLE_FREE || !function.has_unfollowed_exit) return "";
    return fmt::format(
        "{} can leave by a jump that cannot be followed, and blocks that it returns that way are "
        "not seen",
        printable(function.name));
  }

  std::vector<Probe> probes() const {
    std::map<FileOffset, probe_site> sites;
    for (const auto& [offset, entry] : entries_) {
      sites[offset] = entry.site;
      if (entry.site.role == ROLE_FREE || entry.site.ending != ENDS_AT_RET) continue;
      for (const FileOffset ret : entry.function->returns)
        sites.insert({ret, {.role = ROLE_RETURN}});
      for (const FileOffset jump : entry.function->tail_calls)
        sites.insert({jump, {.role = ROLE_RETURN, .pointer_argument = 1}});
    }
    std::vector<Probe> probes;
    probes.reserve(sites.size());
    for (const auto& [offset, site] : sites) probes.push_back({offset, site});
    return probes;
  }

 private:
  struct Entry {
    const Function* function;
    probe_site site;
  };

  const EngineOptions& options_;
  std::map<FileOffset, Entry> entries_;
};

proto::Allocator describe(Allocator::Kind kind, const std::string& path,
                          const std::string& problem) {
  proto::Allocator allocator = proto::make_allocator(kind);
  allocator.set_path(path);
  allocator.set_covered(problem.empty());
  allocator.set_problem(problem);
  return allocator;
}

// Returns the kind of each allocator, with what is not covered of it.
std::map<Allocator::Kind, std::string> add_known_allocators(const ElfSummary& file,
                                                            ProbeKinds kinds, ProbeList& list) {
  const Allocator::Kind malloc_owner = owner_of_malloc(file);
  const bool has_malloc = malloc_owner != Allocator::KIND_UNSPECIFIED;
  // Other allocators wrap mmap too, and call libc's.
  const bool holds_libc = is_libc(malloc_owner) || (file.soname.empty() && !file.has_interpreter);
  std::map<Allocator::Kind, std::string> problems;
  if (has_malloc) problems.try_emplace(malloc_owner);
  for (const Function& function : file.functions) {
    const auto known = entry_points().find(function.name);
    if (known == entry_points().end()) continue;
    const EntryPoint& entry = known->second;
    const bool is_of_heap = belongs_to_heap(entry, malloc_owner);
    const bool is_wrapper = entry.site.role >= ROLE_MMAP;
    if (is_wrapper != (kinds == ProbeKinds::kWrappers) || !(is_wrapper ? holds_libc : is_of_heap))
      continue;
    // An exception that crosses a return probe terminates the process.
    const std::string problem = list.add(function, entry.site, entry.site.transparent != 0);
    if (is_wrapper) continue;
    std::string& first =
        problems[entry.family == Family::kAny ? malloc_owner : kind_of(entry.family)];
    if (first.empty()) first = problem;
  }
  return problems;
}

// A user's function may throw or switch stacks, so none gets a return probe.
void add_pools(const ElfSummary& file, const std::string& path, const EngineOptions& options,
               ProbeList& list, std::vector<proto::Allocator>& allocators) {
  uint8_t heap = 0;
  for (const Pool& pool : options.pools) {
    ++heap;
    const Function* alloc = find_function(file, pool.alloc_function);
    if (alloc == nullptr) continue;
    std::string problem = list.add(*alloc,
                                   {.role = ROLE_ALLOCATE,
                                    .size_argument = pool.size_argument,
                                    .count_argument = pool.count_argument,
                                    .heap = heap},
                                   true);
    const Function* free = find_function(file, pool.free_function);
    if (free != nullptr) {
      const probe_site site{
          .role = ROLE_FREE, .pointer_argument = pool.pointer_argument, .heap = heap};
      const std::string with_frees = list.add(*free, site, true);
      if (problem.empty()) problem = with_frees;
    }
    allocators.push_back(describe(Allocator::KIND_POOL, path, problem));
    allocators.back().set_function(printable(pool.alloc_function));
    if (problem.empty() && free == nullptr && !pool.free_function.empty()) {
      allocators.back().set_problem(fmt::format(
          "the file has no function {}, so frees are not seen", printable(pool.free_function)));
    }
  }
}

}  // namespace

const Function* find_function(const ElfSummary& file, const std::string& name) {
  const auto found = std::ranges::find(file.functions, name, &Function::name);
  return found == file.functions.end() ? nullptr : &*found;
}

std::vector<HeapFunction> heap_functions(const ElfSummary& file) {
  const Allocator::Kind malloc_owner = owner_of_malloc(file);
  std::vector<HeapFunction> found;
  for (const Function& function : file.functions) {
    const auto known = entry_points().find(function.name);
    if (known != entry_points().end() && belongs_to_heap(known->second, malloc_owner))
      found.push_back({&function, known->second});
  }
  return found;
}

symbolizer::InspectRequest allocator_symbols(const EngineOptions& options) {
  symbolizer::InspectRequest request{.markers = kMuslMarkers,
                                     .providers = {kOtelProvider, kOwnProvider}};
  request.markers.insert(request.markers.end(),
                         {kGoogleTcmallocMarker, kDebugTcmallocMarker, kJemallocOperatorsMarker});
  for (const auto& [name, role] : kOtherHooks) request.functions.emplace_back(name);
  for (const auto& [name, entry] : entry_points()) request.functions.push_back(name);
  for (const Pool& pool : options.pools) {
    request.functions.push_back(pool.alloc_function);
    if (!pool.free_function.empty()) request.functions.push_back(pool.free_function);
  }
  return request;
}

ProbePlan plan_probes(const ElfSummary& file, const std::string& path, const EngineOptions& options,
                      ProbeKinds kinds) {
  if (kinds == ProbeKinds::kSampler) return plan_sampler(file, path);
  ProbePlan plan;
  if (is_own_sampler(file)) return plan;  // its malloc only passes calls on
  if (file.is_go) {
    plan.allocators.push_back(
        describe(Allocator::KIND_GO, path, "Go's heap is seen only as mappings"));
  }
  ProbeList list(options);
  for (const auto& [kind, problem] : add_known_allocators(file, kinds, list)) {
    plan.in_program = file.soname.empty();
    plan.allocators.push_back(
        describe(kind, path, file.is_64_bit ? problem : "32-bit programs cannot have heap probes"));
  }
  if (!file.is_64_bit) return plan;
  if (kinds != ProbeKinds::kWrappers) add_pools(file, path, options, list, plan.allocators);
  plan.probes = list.probes();
  return plan;
}

}  // namespace alloctrace::engine

#include "engine/probes/probe_plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "engine/probes/entry_points.h"
#include "engine/probes/sampler_plan.h"
#include "proto/allocator_kind.h"
#include "symbolizer/runtimes/cpython_file.h"

namespace alloctrace::engine {
namespace {

using proto::Allocator;
using symbolizer::ElfSummary;
using symbolizer::Function;

constexpr const char* kMuslAllocatorMarker = "__libc_malloc_impl";
const std::vector<std::string> kMuslMarkers{"__dls3", kMuslAllocatorMarker, "__init_libc"};

constexpr const char* kLibcMarker = "__libc_start_main";
constexpr const char* kBasicNew = "_Znwm";
constexpr const char* kAlignedNew = "_ZnwmSt11align_val_t";
// Beside the wrappers among the entry points.
const std::vector<std::string> kMappingMarkers{"mmap64", "sbrk"};
// A failing operator new gets its exception from malloc, which says nothing of its blocks.
const std::vector<std::string> kThrowingMarkers{"__cxa_allocate_exception", "__cxa_throw",
                                                "_ZSt17__throw_bad_allocv"};

// Unspecified for a name that several allocators define.
Allocator::Kind kind_of(allocator_family family) {
  switch (family) {
    case FAMILY_JEMALLOC: return Allocator::KIND_JEMALLOC;
    case FAMILY_TCMALLOC: return Allocator::KIND_TCMALLOC;
    case FAMILY_MIMALLOC: return Allocator::KIND_MIMALLOC;
    default: return Allocator::KIND_UNSPECIFIED;
  }
}

// Whose the unprefixed functions are. Unspecified when the file has no malloc.
Allocator::Kind owner_of_malloc(const ElfSummary& file) {
  const Function* malloc = find_function(file, "malloc");
  if (malloc == nullptr) malloc = find_function(file, "__libc_malloc");
  // A static musl links only what is used, and its aligned functions do not go through malloc.
  if (malloc == nullptr && std::ranges::count(file.markers, kMuslAllocatorMarker) != 0)
    malloc = find_function(file, "aligned_alloc");
  if (malloc == nullptr) return Allocator::KIND_UNSPECIFIED;
  if (find_function(file, "mallocx") != nullptr) return Allocator::KIND_JEMALLOC;
  if (find_function(file, "mi_malloc") != nullptr && file.soname.starts_with("libmimalloc")) {
    return Allocator::KIND_MIMALLOC;
  }
  for (const Function& alias : file.functions) {
    const auto known = entry_points().find(alias.name);
    if (alias.entry == malloc->entry && known != entry_points().end() &&
        kind_of(known->second.family) != Allocator::KIND_UNSPECIFIED) {
      return kind_of(known->second.family);
    }
  }
  if (std::ranges::count(file.markers, kGoogleTcmallocMarker) != 0) return Allocator::KIND_TCMALLOC;
  if (std::ranges::find_first_of(file.markers, kMuslMarkers) != file.markers.end())
    return Allocator::KIND_MUSL;
  // Replacements define glibc's inner names too.
  return find_function(file, "__libc_malloc") != nullptr &&
                 std::ranges::count(file.markers, kLibcMarker) != 0
             ? Allocator::KIND_GLIBC
             : Allocator::KIND_OTHER_MALLOC;
}

bool is_libc(Allocator::Kind kind) {
  return kind == Allocator::KIND_GLIBC || kind == Allocator::KIND_MUSL;
}

// Whether its code gets memory from the kernel, and none from a function that is followed. Any
// other's blocks may lie within malloc's, and would count twice.
bool new_bypasses_malloc(const ElfSummary& file) {
  const Function* basic = find_function(file, kBasicNew);
  if (basic == nullptr || basic->returns.empty()) return false;
  bool maps_memory = false;
  for (const std::string& name : basic->reaches) {
    const auto known = entry_points().find(name);
    if (known != entry_points().end() && known->second.site.role <= ROLE_REALLOCATE) return false;
    maps_memory |= known != entry_points().end() ? known->second.site.role >= ROLE_MMAP
                                                 : std::ranges::count(kMappingMarkers, name) != 0;
  }
  return maps_memory;
}

// Which allocator each of a file's entry points belongs to.
class Owners {
 public:
  explicit Owners(const ElfSummary& file) : of_malloc(owner_of_malloc(file)) {
    is_python_ = std::ranges::count(file.markers, symbolizer::kPythonLoop) != 0;
    const bool has_own_malloc = of_malloc != Allocator::KIND_UNSPECIFIED && !is_libc(of_malloc);
    of_operators_ = has_own_malloc              ? of_malloc
                    : new_bypasses_malloc(file) ? Allocator::KIND_OPERATOR_NEW
                                                : Allocator::KIND_UNSPECIFIED;
  }

  // Unspecified for a function that only goes through one of another.
  Allocator::Kind of(const EntryPoint& entry) const {
    if (entry.site.role >= ROLE_MMAP) return Allocator::KIND_UNSPECIFIED;
    switch (entry.family) {
      case FAMILY_ANY: return of_malloc;
      case FAMILY_OPERATOR: return of_operators_;
      case FAMILY_MIMALLOC_OVERRIDE:
        return of_malloc == Allocator::KIND_MIMALLOC ? of_malloc : Allocator::KIND_UNSPECIFIED;
      // CPython has a private copy from 3.13 on, which it does not use by default.
      case FAMILY_MIMALLOC:
        return is_python_ && of_malloc != Allocator::KIND_MIMALLOC ? Allocator::KIND_UNSPECIFIED
                                                                   : Allocator::KIND_MIMALLOC;
      default: return kind_of(entry.family);
    }
  }

  const Allocator::Kind of_malloc;

 private:
  Allocator::Kind of_operators_;
  bool is_python_;
};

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
    const bool ends_at_ret = !options_.return_probes || may_unwind || ends_at_entry(site.role) != 0;
    site.ending = ends_at_ret ? ENDS_AT_RET : ENDS_IN_RETURN_PROBE;
    const Entry entry{&function, site};
    const auto [known, added] = entries_.try_emplace(function.probe, entry);
    if (!added && may_unwind) known->second = entry;
    if (!ends_at_ret || ends_at_entry(site.role) != 0 || !function.has_unfollowed_exit) return "";
    return fmt::format(
        "{} can leave by a jump that cannot be followed, and blocks that it returns that way are "
        "not seen",
        printable(function.name));
  }

  std::vector<Probe> probes() const {
    std::map<FileOffset, probe_site> sites;
    for (const auto& [offset, entry] : entries_) {
      sites[offset] = entry.site;
      if (ends_at_entry(entry.site.role) != 0 || entry.site.ending != ENDS_AT_RET) continue;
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
  const Owners owners(file);
  // Other allocators wrap mmap too, and call libc's.
  const bool holds_libc =
      is_libc(owners.of_malloc) || (file.soname.empty() && !file.has_interpreter);
  std::map<Allocator::Kind, std::string> problems;
  if (owners.of_malloc != Allocator::KIND_UNSPECIFIED) problems.try_emplace(owners.of_malloc);
  for (const Function& function : file.functions) {
    const auto known = entry_points().find(function.name);
    if (known == entry_points().end()) continue;
    const EntryPoint& entry = known->second;
    const Allocator::Kind owner = owners.of(entry);
    const bool is_wrapper = entry.site.role >= ROLE_MMAP;
    if (is_wrapper != (kinds == ProbeKinds::kWrappers) ||
        !(is_wrapper ? holds_libc : owner != Allocator::KIND_UNSPECIFIED))
      continue;
    // An exception that crosses a return probe terminates the process.
    const std::string problem = list.add(function, entry.site, entry.site.transparent != 0);
    if (!is_wrapper && problems[owner].empty()) problems[owner] = problem;
  }
  if (const Function* rounding = find_rounding_new(file); rounding && kinds == ProbeKinds::kHeap)
    list.add(*rounding, {ROLE_ALIGNED_NEW}, false);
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
  const Owners owners(file);
  std::vector<HeapFunction> found;
  for (const Function& function : file.functions) {
    const auto known = entry_points().find(function.name);
    if (known != entry_points().end() && owners.of(known->second) != Allocator::KIND_UNSPECIFIED)
      found.push_back({&function, known->second});
  }
  return found;
}

const Function* find_rounding_new(const ElfSummary& file) {
  const Function* aligned = find_function(file, kAlignedNew);
  return aligned != nullptr && !aligned->only_forwards &&
                 Owners(file).of(entry_points().at(kAlignedNew)) == Allocator::KIND_UNSPECIFIED
             ? aligned
             : nullptr;
}

symbolizer::InspectRequest allocator_symbols(const EngineOptions& options) {
  symbolizer::InspectRequest request{.markers = kMuslMarkers,
                                     .providers = {kOtelProvider, kOwnProvider},
                                     .traced = {kBasicNew},
                                     .debug_dirs = options.debug_search.debug_dirs};
  for (const auto* markers : {&kMappingMarkers, &kThrowingMarkers})
    request.markers.insert(request.markers.end(), markers->begin(), markers->end());
  request.markers.insert(request.markers.end(),
                         {kGoogleTcmallocMarker, kDebugTcmallocMarker, kJemallocOperatorsMarker,
                          kLibcMarker, symbolizer::kPythonLoop});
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

// No exception may pass an injected hook, since not every unwinder can find its rules. So where
// operator new is wanted, the hook calls the allocator's malloc, and goes on to operator new only
// if that fails. That is right only for an allocator's own operators, whose blocks are malloc's.
#include "engine/probes/hook_plan.h"

#include <algorithm>

#include "abi/injected.h"
#include "base/text.h"

namespace alloctrace::engine {
namespace {

using symbolizer::ElfSummary;
using symbolizer::Function;

bool has_marker(const ElfSummary& file, const char* marker) {
  return std::ranges::count(file.markers, marker) != 0;
}

bool is_at(const Function& function, FileOffset start) {
  return function.prologue && function.prologue->start == start;
}

bool is_allocators_own(const ElfSummary& file, const std::vector<HeapFunction>& all,
                       const HeapFunction& one) {
  const auto is_named_alias = [&](const HeapFunction& other) {
    return other.entry.family > FAMILY_OPERATOR && one.function->prologue &&
           is_at(*other.function, one.function->prologue->start);
  };
  return one.entry.family != FAMILY_OPERATOR || file.soname.starts_with("libjemalloc") ||
         file.soname.starts_with("libmimalloc") || has_marker(file, kJemallocOperatorsMarker) ||
         std::ranges::any_of(all, is_named_alias);
}

std::optional<size_t> find_substitute(const ElfSummary& file, const std::vector<HookPoint>& hooks,
                                      const char* name) {
  // These two keep operator new's blocks apart from malloc's.
  if (has_marker(file, kGoogleTcmallocMarker) || has_marker(file, kDebugTcmallocMarker)) return {};
  for (const std::string prefix : {"tc_", "mi_", "je_", ""}) {
    const Function* function = find_function(file, prefix + name);
    for (size_t i = 0; function != nullptr && i < hooks.size(); ++i) {
      if (is_at(*function, hooks[i].prologue.start) && hooks[i].site.transparent == 0) return i;
    }
  }
  return std::nullopt;
}

// A call that is passed on must reach no second hook, which would give it a second chance.
HookPoint::Check check_for(const Function& function, probe_site site) {
  if (site.role == ROLE_FREE && site.pointer_argument == 1) return HookPoint::Check::kFree;
  return site.role == ROLE_ALLOCATE && site.size_argument == 1 && site.count_argument == 0 &&
                 !function.calls_listed
             ? HookPoint::Check::kAllocate
             : HookPoint::Check::kNone;
}

}  // namespace

Result<std::vector<HookPoint>> plan_hooks(const ElfSummary& file, std::string_view file_name) {
  std::vector<HeapFunction> functions = heap_functions(file);
  std::stable_partition(functions.begin(), functions.end(),
                        [](auto& one) { return !one.entry.site.transparent; });
  std::vector<HookPoint> hooks;
  for (const HeapFunction& one : functions) {
    const Function& function = *one.function;
    const auto is_its = [&](const HookPoint& hook) { return is_at(function, hook.prologue.start); };
    const bool is_own = is_allocators_own(file, functions, one);
    // malloc cannot stand in for one that takes a heap or a block. Those are left to their callees.
    const bool lacks_substitute =
        one.entry.site.transparent != 0 && (one.entry.site.role == ROLE_REALLOCATE ||
                                            function.name.find("heap_") != std::string::npos);
    if (function.only_forwards || lacks_substitute || std::ranges::any_of(hooks, is_its) ||
        (!is_own && function.calls_listed)) {
      continue;
    }
    if (!function.prologue) {
      return fail(ErrorKind::kUnsupported, "the start of {} in {} has no room for a jump",
                  printable(function.name), file_name);
    }
    HookPoint hook{function.entry, *function.prologue, one.entry.site,
                   check_for(function, one.entry.site)};
    if (hook.site.transparent != 0) {
      hook.alignment_argument = function.name.find("align") != std::string::npos ? 2 : 0;
      hook.substitute =
          find_substitute(file, hooks, hook.alignment_argument ? "memalign" : "malloc");
      if (!is_own || !hook.substitute) {
        return fail(ErrorKind::kUnsupported,
                    "{} has an operator new of its own, whose exceptions could not pass a hook",
                    file_name);
      }
    }
    hooks.push_back(std::move(hook));
  }
  if (const Function* rounding = find_rounding_new(file); rounding && rounding->prologue)
    hooks.push_back({rounding->entry, *rounding->prologue, {ROLE_ALIGNED_NEW}});
  for (const auto& [name, role] : kOtherHooks) {
    const Function* other = find_function(file, name);
    if (other != nullptr && other->prologue)
      hooks.push_back({other->entry, *other->prologue, {role}});
  }
  return hooks;
}

}  // namespace alloctrace::engine

#include "sources/shm/attach/hook_target.h"

#include <algorithm>

#include "abi/injected.h"
#include "base/clock.h"
#include "base/deleted_path.h"
#include "base/text.h"
#include "engine/probes/emulator_detection.h"
#include "engine/probes/probe_manager.h"
#include "engine/unwind_table_loader.h"
#include "os/process.h"
#include "os/stopped_process.h"
#include "symbolizer/runtimes/cpython_file.h"

namespace alloctrace::shm {
namespace {

using engine::ProbeKinds;
using proto::Allocator;

std::vector<model::CodeMapping> find_code(engine::Engine& engine, pid_t pid) {
  std::vector<model::CodeMapping> found;
  for (const auto& mapped : os::read_mapped_code(pid).value_or(std::vector<os::MappedCode>())) {
    if (mapped.inode == 0 || mapped.path.starts_with(INJECTED_PATH)) continue;
    found.push_back(
        engine.source().modules().resolve(static_cast<uint32_t>(pid), mapped, monotonic_ns()));
  }
  return found;
}

bool holds(const model::CodeMapping& mapping, FileOffset offset) {
  return offset >= mapping.offset && offset - mapping.offset < mapping.end - mapping.start;
}

// The end of the page in which a segment of code ends. A later segment may have the same bytes of
// the file, but has a mapping of its own for them.
std::optional<RuntimeAddress> find_spare_code(const model::CodeMapping& mapping,
                                              const symbolizer::ElfSummary& file) {
  for (const symbolizer::Segment& segment : file.segments) {
    const uint64_t end = segment.offset.value + std::max(segment.file_bytes, segment.memory_bytes);
    const FileOffset spare{round_up_to_page(end) - os::StoppedProcess::kSpareCodeBytes};
    const uint64_t page_end = round_up_to_page(segment.address.value + segment.memory_bytes);
    const auto shares_page = [&](const symbolizer::Segment& other) {
      return other.address > segment.address && other.address.value < page_end;
    };
    if (segment.is_executable() && spare.value >= end && holds(mapping, spare) &&
        std::ranges::none_of(file.segments, shares_page)) {
      return mapping.start + (spare - mapping.offset);
    }
  }
  return std::nullopt;
}

Status add_file(engine::ProbeCatalog& catalog, const model::CodeMapping& mapping,
                const symbolizer::ElfSummary& summary, HookTarget& target) {
  const engine::ModuleRef module = engine::module_of(mapping.code);
  engine::ProbePlan plan = catalog.plan(*module, ProbeKinds::kHeap);
  // A library that is never unloaded is worth a hook for ROLE_ALIGNED_NEW alone.
  if (plan.allocators.empty() && !(summary.is_64_bit && summary.soname.starts_with("libstdc++.")))
    return {};
  if (!summary.is_64_bit) return fail(ErrorKind::kUnsupported, "it is a 32-bit program");
  auto hooks = engine::plan_hooks(summary, base_name(module->path));
  if (!hooks) return fail(hooks.error());
  const auto is_here = [&](const auto& hook) { return holds(mapping, hook.prologue.start); };
  if (!hooks->empty() && std::ranges::none_of(*hooks, is_here)) return {};
  if (!std::ranges::all_of(*hooks, is_here) || !module->is_intact())
    return fail(ErrorKind::kUnsupported, "it has changed the code of {}", base_name(module->path));

  for (Allocator& allocator : plan.allocators) {
    if (allocator.kind() != Allocator::KIND_GO) {
      allocator.set_covered(true);
      allocator.clear_problem();
    }
    target.allocators.push_back(std::move(allocator));
  }
  if (hooks->empty()) return {};
  HookedFile& file = target.files.emplace_back(
      HookedFile{module, mapping.start.value - mapping.offset.value, std::move(*hooks)});
  if (plan.allocators.empty()) return {};  // the agent has no probes there
  for (const engine::Probe& probe : plan.probes) file.probe_sites.push_back(probe.offset);
  return {};
}

bool may_hold_allocator(std::string_view path, std::string_view program) {
  const std::string_view name = base_name(path);
  return path == program || name.starts_with("libc.") || name.starts_with("libc-") ||
         name.starts_with("ld-musl") || name.find("malloc") != std::string_view::npos;
}

}  // namespace

Result<HookTarget> HookTarget::examine(engine::Engine& engine, pid_t pid) {
  auto memory = os::ProcessMemory::open(pid);
  if (!memory && memory.error().kind == ErrorKind::kDenied) {
    return fail(ErrorKind::kDenied,
                "it may not be ptraced by this user; see kernel.yama.ptrace_scope, or use sudo");
  }
  if (!memory) return fail(memory.error());
  if (os::uses_shadow_stack(pid)) return fail(ErrorKind::kUnsupported, "it has a shadow stack");
  HookTarget target{pid, std::move(*memory)};
  const std::string program(without_deleted_mark(os::read_executable(pid)));
  target.loader_state = os::find_loader_state(pid, target.memory);
  target.initial_sp = os::read_initial_stack_pointer(pid);
  engine::ProbeCatalog& catalog = engine.probes().catalog();
  for (const model::CodeMapping& mapping : find_code(engine, pid)) {
    const engine::ModuleRef module = engine::module_of(mapping.code);
    target.code.push_back(module);
    target.code_ranges.push_back({mapping.start, mapping.end});
    if (const std::string problem = engine::emulator_problem({module}); !problem.empty())
      return fail(Error{ErrorKind::kUnsupported, problem});
    const auto& summary = catalog.summary_of(*module);
    if (!summary && may_hold_allocator(module->path, program)) {
      return fail(ErrorKind::kUnsupported, "its {} cannot be read: {}", base_name(module->path),
                  summary.error().message);
    }
    if (!summary) continue;
    if (summary->needs_ptrace && !catalog.plan(*module, ProbeKinds::kHeap).allocators.empty())
      return fail(ErrorKind::kUnsupported, "it has a sanitizer");
    if (Status added = add_file(catalog, mapping, *summary, target); !added)
      return fail(added.error());

    if (std::ranges::count(summary->markers, symbolizer::kPythonLoop) != 0 &&
        engine.tables().await(module) &&
        module->runtime.kind() == proto::RuntimeFile::KIND_CPYTHON &&
        holds(mapping, {module->runtime.code_offset()})) {
      target.python = mapping;
    }

    const bool is_loader = summary->soname.starts_with("ld-linux");
    if (is_loader && target.loader_state.value != 0)
      target.loader_code = {mapping.start, mapping.end};
    // These are never unloaded.
    if (target.spare_code.value == 0 &&
        (is_loader || module->path == program || summary->soname.starts_with("libc."))) {
      target.spare_code = find_spare_code(mapping, *summary).value_or(RuntimeAddress());
    }
  }
  if (std::ranges::none_of(target.allocators, &Allocator::covered))
    return fail(ErrorKind::kUnsupported, "it has no supported allocator");
  if (target.files.size() > MAX_HOOKED_FILES)
    return fail(ErrorKind::kUnsupported, "it has more than {} allocators", int{MAX_HOOKED_FILES});
  if (target.spare_code.value == 0)
    return fail(ErrorKind::kUnsupported, "its code has no spare bytes through which to enter");
  return target;
}

HookTarget::Breakpoints HookTarget::find_breakpoints() const {
  size_t sites = 0;
  size_t found = 0;
  for (const HookedFile& file : files) {
    sites += file.probe_sites.size();
    found += static_cast<size_t>(std::ranges::count_if(file.probe_sites, [&](FileOffset site) {
      return memory.read_value<uint8_t>(file.address_of(site)) == BREAKPOINT_BYTE;
    }));
  }
  return found == 0 ? Breakpoints::kNone : found == sites ? Breakpoints::kAll : Breakpoints::kSome;
}

std::vector<Allocator> find_new_allocators(engine::Engine& engine, pid_t pid,
                                           std::vector<engine::ModuleRef>& known) {
  std::vector<Allocator> found;
  for (const model::CodeMapping& mapping : find_code(engine, pid)) {
    const engine::ModuleRef module = engine::module_of(mapping.code);
    if (std::ranges::count(known, module) != 0) continue;
    for (Allocator& allocator :
         engine.probes().catalog().plan(*module, ProbeKinds::kHeap).allocators) {
      allocator.set_covered(false);
      if (allocator.kind() != Allocator::KIND_GO)
        allocator.set_problem("it was loaded after the hooks went in; capture again to cover it");
      found.push_back(std::move(allocator));
      known.push_back(module);
    }
  }
  return found;
}

}  // namespace alloctrace::shm

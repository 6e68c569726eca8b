#include "report/table/outside_heap.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "proto/outside_heap.h"
#include "report/function_names.h"

namespace alloctrace::report {
namespace {

using proto::OutsideHeap;

constexpr size_t kOutsideStacks = 3;
constexpr size_t kOutsideFrames = 4;
constexpr size_t kOutsideNameColumns = 40;
// Memory that is known for what it is surprises nobody, until it is most of a large process.
constexpr uint64_t kLeastDominantBytes = uint64_t{64} << 20;

constexpr std::string_view kJavaHeaps = "the JVM's own heaps";
constexpr std::string_view kV8Heap = "V8's heap";
constexpr std::string_view kPythonArenas = "CPython's arenas for small objects";

// By the name of the file that maps it, up to its first dot.
constexpr std::pair<std::string_view, std::string_view> kRuntimeHeaps[] = {
    {"libjvm", kJavaHeaps},
    {"java", kJavaHeaps},
    {"node", kV8Heap},
    {"nodejs", kV8Heap},
    {"libnode", kV8Heap},
    {"python", kPythonArenas},
    {"python3", kPythonArenas},
    {"libpython3", kPythonArenas},
    {"libgc", "the Boehm collector's heap"},
    {"cc1", "the heap of GCC's collector"},
    {"cc1plus", "the heap of GCC's collector"},
    {"lto1", "the heap of GCC's collector"},
    {"f951", "the heap of GCC's collector"},
    {"libcoreclr", "the .NET collector's heap"},
    {"libruby", "Ruby's object heap"},
    {"libruby-3", "Ruby's object heap"}};

std::string_view runtime_heap_in(std::string_view file) {
  for (const auto& [name, heap] : kRuntimeHeaps) {
    if (file.substr(0, file.find('.')) == name) return heap;
  }
  return {};
}

bool is_counted(std::string_view heap, const proto::Process& process) {
  return heap == kPythonArenas &&
         (process.counts_pymalloc() || (process.has_sampler() && !process.sampler().foreign()));
}

const proto::Allocator* allocator_in(const proto::Process& process, const std::string& path) {
  const auto found = std::ranges::find(process.allocators(), path, &proto::Allocator::path);
  return found == process.allocators().end() ? nullptr : &*found;
}

bool is_go_file(const proto::Process& process, const std::string& path) {
  return std::ranges::any_of(process.allocators(), [&](const proto::Allocator& allocator) {
    return allocator.kind() == proto::Allocator::KIND_GO && allocator.path() == path;
  });
}

// The file whose code mapped the part. Where none is known, the program answers for it.
const std::string& file_behind(const proto::Process& process, const OutsideHeap& part) {
  return part.kind() == OutsideHeap::KIND_MAPPED ? part.module() : process.executable();
}

// A process that has ended may have given it all back by then, so these two take its peaks.
uint64_t outside_bytes(const proto::Process& process, const OutsideHeap& part) {
  return process.fate() == proto::Process::FATE_RUNNING ? part.bytes() : part.peak_bytes();
}

uint64_t anonymous_bytes_of(const proto::Process& process) {
  return process.fate() == proto::Process::FATE_RUNNING && process.has_end_anonymous_bytes()
             ? process.end_anonymous_bytes()
             : process.peak_anonymous_bytes();
}

std::pair<OutsideKind, std::string> name_outside_part(const proto::Process& process,
                                                      const OutsideHeap& part) {
  switch (part.kind()) {
    case OutsideHeap::KIND_THREAD_STACKS: return {OutsideKind::kThreadStacks, "thread stacks"};
    case OutsideHeap::KIND_GENERATED_CODE: return {OutsideKind::kGeneratedCode, "generated code"};
    case OutsideHeap::KIND_STATIC_DATA:
      return {OutsideKind::kStaticData, "the program's static data"};
    default: break;
  }
  const std::string& path = file_behind(process, part);
  const std::string_view file = base_name(path);
  if (is_go_file(process, path)) return {OutsideKind::kRuntimeHeap, "Go's heap"};
  if (const std::string_view heap = runtime_heap_in(file);
      !heap.empty() && (part.kind() == OutsideHeap::KIND_MAPPED || !is_counted(heap, process)))
    return {OutsideKind::kRuntimeHeap, std::string(heap)};
  if (part.kind() == OutsideHeap::KIND_OLDER)
    return {OutsideKind::kOlderMappings, "mappings from before the window or a fork"};
  if (part.kind() != OutsideHeap::KIND_MAPPED)
    return {OutsideKind::kUnplaced, "memory that no followed allocator accounts for"};
  if (file.starts_with("ld-linux")) return {OutsideKind::kStaticData, "its libraries' static data"};
  return {OutsideKind::kUnknown,
          fmt::format("memory that {} mapped", file.empty() ? "unknown code" : file)};
}

std::vector<uint32_t> stacks_that_mapped(const proto::Process& process, uint32_t entry) {
  std::vector<const proto::Usage*> rows;
  for (const proto::Usage& usage : process.usage()) {
    if (usage.outside_heap() == entry) rows.push_back(&usage);
  }
  std::ranges::stable_sort(rows, std::greater(), [](auto* row) { return row->mapped().bytes(); });
  std::vector<uint32_t> stacks(std::min(rows.size(), kOutsideStacks));
  for (size_t i = 0; i < stacks.size(); ++i) stacks[i] = rows[i]->stack();
  return stacks;
}

std::string innermost_calls(const DisplayStacks& stacks, uint32_t index) {
  const DisplayStack stack = stacks.ungrouped_stack(index);
  std::vector<std::string> names;
  names.reserve(kOutsideFrames);
  for (size_t depth = 0; depth < std::min(stacks.significant_depth(stack), kOutsideFrames); ++depth)
    names.push_back(shorten_function(stacks.frame(stack.frames[depth]).name, kOutsideNameColumns));
  return fmt::format("{}", fmt::join(names, " < "));
}

std::string_view what_would_cover(const OutsidePart& part, const proto::Recording& recording) {
  const std::string& path = part.recorded->module();
  const proto::Allocator* listed = allocator_in(*part.process, path);
  if (listed != nullptr && !listed->covered()) return "That file's allocator is not covered.";
  if (listed != nullptr && listed->late_ns() != 0) return "That file's allocator was covered late.";
  const auto module = std::ranges::find(recording.modules(), path, &proto::Module::path);
  if (module != recording.modules().end() &&
      module->names() <= proto::Module::NAMES_EXPORTED_SYMBOLS) {
    return part.process->has_sampler()
               ? "If that is an allocator, trace with the file's debug file (--debug-dir) and "
                 "without the sampler; one that is not known needs --pool as well."
               : "The file is stripped. If an allocator is linked into it, trace again with its "
                 "debug file (--debug-dir); one that is not known needs --pool as well.";
  }
  return part.process->has_sampler()
             ? "If that is an allocator, trace without the sampler; one that is not known needs "
               "--pool."
             : "If that is an allocator, name its functions with --pool to count its blocks.";
}

// The part of `bytes` that is from before the agent's probes, and that no live block accounts for.
uint64_t older_than_probes(const proto::Process& process, uint64_t bytes) {
  if (!process.has_heap_window()) return 0;
  const Sum unexplained = bytes - std::min<Sum>(bytes, total_of(process, View::kLive).bytes);
  const auto older =
      static_cast<uint64_t>(std::min<Sum>(unexplained, process.resident_parts().older_bytes()));
  return older >= bytes / proto::kNegligibleOneIn ? older : 0;
}

}  // namespace

std::string_view runtime_heap_of(const proto::Process& process) {
  const std::string_view heap = runtime_heap_in(base_name(process.executable()));
  return is_counted(heap, process) ? "" : heap;
}

std::string_view heap_unseen_by_capture(const proto::Process& process) {
  return runtime_heap_of(process) == kPythonArenas ? "" : runtime_heap_of(process);
}

std::string tool_for(std::string_view heap, const proto::Process& process) {
  if (heap == kV8Heap) return " A heap snapshot, as from `node --inspect`, lists its objects.";
  if (heap != kJavaHeaps) return "";
  const bool runs = process.fate() == proto::Process::FATE_RUNNING;
  return fmt::format(" For Java objects, use `jcmd {} GC.class_histogram` or a heap dump.",
                     runs ? std::to_string(process.pid()) : "PID");
}

bool OutsidePart::is_missed_heap() const {
  return proto::may_be_heap(*recorded) && proto::is_real_share(bytes, anonymous_bytes);
}

bool OutsidePart::was_given_back() const { return recorded->bytes() < bytes / 2; }

bool OutsidePart::needs_warning() const {
  if (!is_missed_heap()) return false;
  if (kind == OutsideKind::kUnknown) return true;
  // Go has a warning of its own.
  return !is_go_file(*process, file_behind(*process, *recorded)) && bytes >= kLeastDominantBytes &&
         bytes > anonymous_bytes / 2;
}

std::vector<OutsidePart> find_outside_heap(const Processes& processes) {
  std::vector<OutsidePart> parts;
  for (const proto::Process* process : processes) {
    const uint64_t anonymous = anonymous_bytes_of(*process);
    uint32_t entry = 0;
    for (const OutsideHeap& recorded : process->outside_heap()) {
      ++entry;
      const uint64_t bytes = outside_bytes(*process, recorded);
      if (bytes == 0 || anonymous == 0) continue;
      auto [kind, what] = name_outside_part(*process, recorded);
      parts.push_back({process, &recorded, kind, std::move(what), std::min(bytes, anonymous),
                       anonymous, stacks_that_mapped(*process, entry)});
    }
  }
  std::ranges::stable_sort(parts, std::greater(), &OutsidePart::bytes);
  return parts;
}

std::string_view key_of(OutsideKind kind) {
  constexpr std::array<std::string_view, 7> kKeys{
      "unknown",     "runtime_heap",   "thread_stacks", "generated_code",
      "static_data", "older_mappings", "unplaced"};
  return kKeys.at(static_cast<size_t>(kind));
}

std::optional<double> heap_coverage(const Processes& processes) {
  double anonymous = 0;
  double covered = 0;
  for (const proto::Process* process : processes) {
    const uint64_t bytes = anonymous_bytes_of(*process);
    anonymous += static_cast<double>(bytes);
    const bool is_followed = !lacks_heap(*process) && !heap_age_ns(*process) &&
                             !process->allocators().empty() &&
                             std::ranges::all_of(process->allocators(), &proto::Allocator::covered);
    if (!is_followed) continue;
    std::vector<OutsideHeap> parts(process->outside_heap().begin(), process->outside_heap().end());
    for (OutsideHeap& part : parts) part.set_bytes(outside_bytes(*process, part));
    const uint64_t rest = bytes - proto::missing_bytes(parts, bytes);
    covered += static_cast<double>(rest - older_than_probes(*process, rest));
  }
  return anonymous > 0 ? std::optional(covered / anonymous) : std::nullopt;
}

std::string explain(const OutsidePart& part, const proto::Recording& recording,
                    const DisplayStacks& stacks, uint32_t first_stack) {
  const std::string_view who_touched = part.was_given_back()
                                           ? "That was at its peak; stop the trace or dump the "
                                             "process earlier to see who touched it."
                                           : "--view resident shows who touched it.";
  if (part.recorded->kind() == OutsideHeap::KIND_UNPLACED) {
    return part.kind == OutsideKind::kRuntimeHeap
               ? fmt::format("It is likely to be {}. {}{}{}", part.what,
                             part.was_given_back() ? "" : "As root, ", who_touched,
                             tool_for(part.what, *part.process))
               : "It may be an allocator that is not followed, or static data. Run "
                 "as root to see which code mapped it.";
  }
  if (part.kind != OutsideKind::kUnknown)
    return fmt::format("It is in {}. {}{}", part.what, who_touched,
                       tool_for(part.what, *part.process));
  const std::string calls =
      part.stacks.empty() ? "" : innermost_calls(stacks, first_stack + part.stacks.front());
  return fmt::format("It is {}{}{}. {} {}", part.what, calls.empty() ? "" : ", mostly in ", calls,
                     what_would_cover(part, recording), who_touched);
}

}  // namespace alloctrace::report

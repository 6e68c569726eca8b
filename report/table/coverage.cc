#include "report/table/coverage.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "report/function_names.h"
#include "report/phrases.h"

namespace alloctrace::report {
namespace {

using proto::Frame;
using proto::Process;

class CoverageCounter {
 public:
  CoverageCounter(const Table& table, Coverage& coverage)
      : table_(table), coverage_(coverage), seen_(table.recording.frames().size()) {}

  void add(uint32_t index, const Figures& figures) {
    const proto::Stack& recorded = stack_at(table_.recording, index);
    if (has_nothing_new(recorded)) {
      if (recorded.end() == proto::Stack::END_ROOT) coverage_.complete += figures;
      coverage_.named += figures;
      return;
    }
    stack_ = table_.stacks.ungrouped_stack(index, std::move(stack_));
    add_frames(stack_, figures);
    for (const uint32_t frame : recorded.frames()) {
      const auto& locations = table_.recording.frames(static_cast<int>(frame)).locations();
      seen_[frame].named = !locations.empty() && std::ranges::all_of(locations, [&](auto& at) {
        const std::string& name = table_.recording.strings(static_cast<int>(at.function()));
        return !name.empty() && !is_interpreter_loop(name);
      });
    }
  }

 private:
  struct Seen {
    bool shown = false;
    bool named = false;  // it was in a stack, shown or not, and has a name
  };

  // Most stacks are made of named frames that were counted before, and need not be spelled out.
  bool has_nothing_new(const proto::Stack& recorded) const {
    uint32_t depth = 0;
    for (const uint32_t frame : recorded.frames()) {
      const bool of_allocator = depth++ < recorded.allocator_frames();
      if (!seen_[frame].named || !(seen_[frame].shown || of_allocator)) return false;
    }
    return depth > recorded.allocator_frames();
  }

  void add_frames(const DisplayStack& stack, const Figures& figures) {
    if (!stack.truncated) coverage_.complete += figures;
    if (names_its_site(stack)) coverage_.named += figures;
    for (size_t depth = 0; depth < stack.frames.size(); ++depth) {
      const DisplayFrame& shown = table_.stacks.frame(stack.frames[depth]);
      if (shown.inlined || seen_[shown.frame].shown) continue;
      seen_[shown.frame].shown = true;
      ++coverage_.frames;
      if (!shown.named) {
        add_unnamed(table_.recording.frames(shown.frame), stack, depth);
      } else if (!table_.stacks.hides_functions(stack.frames[depth])) {
        ++coverage_.named_frames;
      }
    }
  }

  // Under an interpreter, a native name does not say which of the program's functions it is.
  bool names_its_site(const DisplayStack& stack) const {
    const DisplayStacks& stacks = table_.stacks;
    if (const auto site = stacks.managed_site(stack))
      return stacks.frame(stack.frames[*site]).named;
    return !stack.frames.empty() && stacks.frame(stack.frames[0]).named &&
           std::ranges::none_of(stack.frames,
                                [&](uint32_t one) { return stacks.hides_functions(one); });
  }

  void add_unnamed(const Frame& frame, const DisplayStack& stack, size_t depth) {
    auto& modules = coverage_.unnamed_modules;
    const proto::Module& owner = table_.recording.modules(frame.module());
    const auto [entry, added] =
        entry_of_module_.try_emplace({owner.path(), owner.build_id()}, modules.size());
    if (added) modules.push_back({&owner, frame.unnamed()});
    UnnamedModule& module = modules[entry->second];
    ++module.frames;
    const bool is_entry_code = !stack.truncated && depth > 0 && depth + 1 == stack.frames.size() &&
                               module.module->kind() == proto::Module::KIND_FILE;
    module.matters =
        module.matters || (!is_entry_code && depth < table_.stacks.significant_depth(stack));
  }

  const Table& table_;
  Coverage& coverage_;
  DisplayStack stack_;
  std::vector<Seen> seen_;
  // By path and build ID, since a comparison has the modules of two recordings.
  std::map<std::pair<std::string_view, std::string_view>, size_t> entry_of_module_;
};

std::string_view reason_text(const UnnamedModule& unnamed) {
  switch (unnamed.reason) {
    case Frame::UNNAMED_FILE_UNAVAILABLE: return "the file was gone before it could be opened";
    case Frame::UNNAMED_FILE_DAMAGED: return "the file is damaged or has changed";
    case Frame::UNNAMED_GENERATED_CODE: return "generated code without a perf map entry";
    case Frame::UNNAMED_RUNTIME_OBJECT:
      return "the function had moved or was gone before it could be read";
    case Frame::UNNAMED_NO_MAPPING: return "no mapping was known at the address";
    case Frame::UNNAMED_WORKER_FAILED: return "the symbolizer failed on the file";
    default:
      return unnamed.module->names() <= proto::Module::NAMES_EXPORTED_SYMBOLS
                 ? "stripped"
                 : "no symbol covers the address";
  }
}

}  // namespace

Coverage coverage_of(const Table& table) {
  Coverage coverage;
  CoverageCounter counter(table, coverage);
  // The rows come first so that modules are listed in their order.
  for (const Row& row : table.rows) counter.add(row.largest_part().stack, {});
  const auto count = [&](const Process& process, const proto::Usage& usage) {
    const Figures figures = figures_of(process, usage, table.view);
    if (figures.empty() || usage.stack() == HeapPeak::kUnknownStack) return;
    if (table.stacks.passes_filters(usage.stack())) counter.add(usage.stack(), figures);
  };
  if (table.peak) {
    table.peak->for_each_usage(count);
  } else {
    for (const Process* process : summed_in(table.processes, table.view)) {
      for (const proto::Usage& usage : process->usage()) count(*process, usage);
    }
  }
  for (const Process* process : table.processes) {
    coverage.unmatched_frees += process->unmatched_frees();
    coverage.abandoned_calls += process->abandoned_calls();
    if (process->predates_window()) {
      coverage.earlier_anonymous_bytes += process->start_anonymous_bytes();
    }
  }
  return coverage;
}

std::string explain(const UnnamedModule& unnamed) {
  return std::string(reason_text(unnamed)) + because(unnamed.module->problem());
}

std::string advise(const UnnamedModule& unnamed) {
  const proto::Module& module = *unnamed.module;
  if (module.kind() == proto::Module::KIND_ANONYMOUS) {
    return "have the program write a perf map, unless it is Java or node";
  }
  if (module.kind() != proto::Module::KIND_FILE || module.names() == proto::Module::NAMES_DWARF) {
    return "";
  }
  // dpkg may qualify a name with its architecture.
  const std::string package = module.package().substr(0, module.package().find(':'));
  if (package == "libc6") return "install libc6-dbg";
  if (!package.empty()) return fmt::format("install {}-dbgsym", package);
  if (unnamed.reason != Frame::UNNAMED_NO_SYMBOL) return "";
  return fmt::format("build {} with -g and leave it unstripped", base_name(module.path()));
}

}  // namespace alloctrace::report

#include "daemon/report/caveats.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "base/units.h"

namespace alloctrace::report {
namespace {

using proto::Allocator;
using proto::Frame;
using proto::Process;

std::string describe_allocator(const Allocator& allocator) {
  if (allocator.path().empty()) return allocator.name();
  return fmt::format("{} ({})", allocator.name(), base_name(allocator.path()));
}

// A recording of a build has thousands of processes, so those with the same trouble share a
// sentence.
struct Trouble {
  const Allocator* allocator = nullptr;
  Processes processes;
  uint64_t late_ns = 0;
};

template <class Matches>
std::vector<Trouble> find_troubles(const Processes& processes, Matches matches) {
  std::vector<Trouble> troubles;
  std::map<std::pair<std::string_view, std::string_view>, size_t> known;
  for (const Process* process : processes) {
    for (const Allocator& allocator : process->allocators()) {
      if (!matches(allocator)) continue;
      const auto [entry, added] =
          known.try_emplace({allocator.name(), allocator.problem()}, troubles.size());
      if (added) troubles.push_back({.allocator = &allocator});
      Trouble& trouble = troubles[entry->second];
      if (trouble.processes.empty() || trouble.processes.back() != process) {
        trouble.processes.push_back(process);
      }
      trouble.late_ns = std::max(trouble.late_ns, allocator.late_ns());
    }
  }
  return troubles;
}

void add_allocator_warnings(const Processes& processes, std::vector<Warning>& warnings) {
  for (const Trouble& trouble : find_troubles(processes, [](auto& a) { return !a.covered(); })) {
    const std::string who = describe_all(trouble.processes);
    if (trouble.allocator->name() == "go") {
      warnings.push_back(
          {"go_heap",
           fmt::format("The Go heap of {} is seen only as mappings and pages (--view mapped "
                       "or resident), not object by object.",
                       who)});
      continue;
    }
    warnings.push_back(
        {"allocator_not_covered",
         fmt::format("{} is not covered in {}{}. Its blocks are missing from the heap views; "
                     "--view mapped shows what it took from the kernel.",
                     describe_allocator(*trouble.allocator), who,
                     because(trouble.allocator->problem()))});
  }

  Processes without;
  for (const Process* process : processes) {
    if (process->allocators().empty()) without.push_back(process);
  }
  if (!without.empty()) {
    warnings.push_back(
        {"no_allocator",
         fmt::format("No supported allocator was found in {}, so only mappings are seen there "
                     "(--view mapped). A stripped static program looks like this.",
                     describe_all(without))});
  }

  for (const Trouble& trouble :
       find_troubles(processes, [](auto& a) { return a.covered() && !a.problem().empty(); })) {
    warnings.push_back(
        {"allocator_partly_covered",
         fmt::format("{} is only partly covered in {}{}.", describe_allocator(*trouble.allocator),
                     describe_all(trouble.processes), because(trouble.allocator->problem()))});
  }
  for (const Trouble& trouble :
       find_troubles(processes, [](auto& a) { return a.covered() && a.late_ns() > 0; })) {
    warnings.push_back(
        {"probes_late",
         fmt::format("The probes on {} went in up to {} late in {}; earlier calls are missing.",
                     describe_allocator(*trouble.allocator), format_duration(trouble.late_ns),
                     describe_all(trouble.processes))});
  }
}

bool has_stack_past_limit(const proto::Recording& recording, const Processes& processes) {
  const auto is_overflow = [](auto& stack) { return stack.end() == proto::Stack::END_TABLE_FULL; };
  if (std::ranges::none_of(recording.stacks(), is_overflow)) return false;
  return std::ranges::any_of(processes, [&](const Process* process) {
    return std::ranges::any_of(process->usage(), [&](const proto::Usage& usage) {
      return is_overflow(recording.stacks(usage.stack()));
    });
  });
}

void add_loss_warnings(const proto::Recording& recording, const Processes& processes,
                       std::vector<Warning>& warnings) {
  const auto add = [&](std::string_view kind, uint64_t count, std::string_view noun,
                       fmt::format_string<std::string> sentence) {
    if (count > 0) warnings.push_back({kind, fmt::format(sentence, counted(count, noun))});
  };
  const proto::Losses& losses = recording.losses();
  add("events_lost", lost_events(recording, processes), "event",
      "The tracer lost {}, so any figure may be wrong. A block shown as live may have been freed: "
      "do not take it for a leak. --sample-bytes lowers the load.");
  add("processes_lost", losses.processes(), "process",
      "The tracer could not follow {}, whose memory is missing.");
  add("blocks_lost", losses.blocks(), "allocation",
      "The ledger was full and left out {}, so the figures are too low. --sample-bytes keeps "
      "fewer blocks.");
  add("side_band_lost", losses.side_band_records(), "record",
      "The tracer lost {} of code being mapped. The totals hold, but some frames may be unnamed "
      "or misnamed.");
  if (has_stack_past_limit(recording, processes)) {
    warnings.push_back({"stack_limit",
                        "The limit on distinct stacks was reached. The totals hold, but later "
                        "stacks are counted together as [truncated]."});
  }
}

class CoverageCounter {
 public:
  CoverageCounter(const Table& table, Coverage& coverage)
      : table_(table), coverage_(coverage), seen_(table.recording.frames().size()) {}

  void add(uint32_t index, const Figures& figures) {
    const proto::Stack& recorded = table_.recording.stacks(static_cast<int>(index));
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
        return !table_.recording.strings(static_cast<int>(at.function())).empty();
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
    for (size_t depth = 0; depth < stack.frames.size(); ++depth) {
      const DisplayFrame& shown = table_.stacks.frame(stack.frames[depth]);
      if (depth == 0 && shown.named) coverage_.named += figures;
      if (shown.inlined || seen_[shown.frame].shown) continue;
      seen_[shown.frame].shown = true;
      ++coverage_.frames;
      if (shown.named) {
        ++coverage_.named_frames;
      } else {
        add_unnamed(table_.recording.frames(shown.frame), stack, depth);
      }
    }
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
        module.matters || (!is_entry_code && depth < table_.stacks.telling_depth(stack));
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
    case Frame::UNNAMED_NO_MAPPING: return "no mapping was known at the address";
    case Frame::UNNAMED_WORKER_FAILED: return "the symbolizer failed on the file";
    default:
      return unnamed.module->names() <= proto::Module::NAMES_EXPORTED_SYMBOLS
                 ? "stripped"
                 : "no symbol covers the address";
  }
}

}  // namespace

std::vector<Warning> find_warnings(const proto::Recording& recording, const Processes& processes) {
  std::vector<Warning> warnings;
  // Where the agent's probes are out, the heap window says why.
  Processes probed = processes;
  std::erase_if(probed, [](const Process* p) { return lacks_heap(*p) || heap_age_ns(*p); });
  add_allocator_warnings(probed, warnings);
  if (recording.ending() == proto::Recording::ENDING_OVER_BUDGET) {
    warnings.push_back({"over_budget",
                        "The capture was ended early because it slowed its target by more than the "
                        "daemon's budget allows. Root's captures have no budget."});
  }
  add_loss_warnings(recording, processes, warnings);
  for (Warning& warning : warnings) warning.message = printable(warning.message);
  return warnings;
}

uint64_t lost_events(const proto::Recording& recording, const Processes& processes) {
  Sum attributed = 0;
  Sum selected = 0;
  for (const Process& process : recording.processes()) attributed += process.lost_events();
  for (const Process* process : processes) selected += process->lost_events();
  // A loss that is charged to no process may be anyone's.
  const Sum all = recording.losses().events();
  return static_cast<uint64_t>(
      std::min<Sum>(selected + (all - std::min(all, attributed)), UINT64_MAX));
}

Coverage coverage_of(const Table& table) {
  Coverage coverage;
  CoverageCounter counter(table, coverage);
  // The rows come first so that modules are listed in their order.
  for (const Row& row : table.rows) counter.add(row.largest_part().stack, {});
  for (const Process* process : summed_in(table.processes, table.view)) {
    for (const proto::Usage& usage : process->usage()) {
      const Figures figures = figures_of(*process, usage, table.view);
      if (figures.empty() || !table.stacks.passes_filters(usage.stack())) continue;
      counter.add(usage.stack(), figures);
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
    return "have the runtime write a perf map (node --perf-basic-prof, java "
           "-XX:+DumpPerfMapAtExit)";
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

std::string describe(const Process& process) {
  const bool nested = process.namespace_pid() != 0 && process.namespace_pid() != process.pid();
  return fmt::format("{} (PID {}{})", process.name(), process.pid(),
                     nested ? fmt::format(", {} in its namespace", process.namespace_pid()) : "");
}

std::string describe_all(const Processes& processes) {
  const std::string first = describe(*processes.front());
  const size_t others = processes.size() - 1;
  return others == 0 ? first : fmt::format("{} and {}", first, counted(others, "other process"));
}

std::string because(std::string_view problem) {
  if (problem.ends_with('.')) problem.remove_suffix(1);
  return problem.empty() ? "" : fmt::format(": {}", problem);
}

std::string counted(Sum count, std::string_view noun) {
  const std::string_view ending = count == 1 ? "" : noun.ends_with('s') ? "es" : "s";
  return fmt::format(
      "{} {}{}", count > UINT64_MAX ? decimal(count) : format_count(static_cast<uint64_t>(count)),
      noun, ending);
}

}  // namespace alloctrace::report

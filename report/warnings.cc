#include "report/warnings.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "base/units.h"
#include "report/module_problems.h"
#include "report/phrases.h"
#include "report/table/breakdowns.h"
#include "report/table/outside_heap.h"

namespace alloctrace::report {
namespace {

using proto::Allocator;
using proto::Process;

struct Warnings {
  template <class... Args>
  void add(std::string_view kind, fmt::format_string<Args...> sentence, Args&&... args) {
    all.push_back({kind, prefix + fmt::format(sentence, std::forward<Args>(args)...)});
  }

  // The sentence is about `processes`, which fill its first field. With none, there is no warning.
  template <class... Args>
  void add_about(const Processes& processes, std::string_view kind,
                 fmt::format_string<std::string, Args...> sentence, Args&&... args) {
    if (!processes.empty())
      add(kind, sentence, describe_all(processes), std::forward<Args>(args)...);
  }

  std::string prefix;
  std::vector<Warning> all;
};

// A recording of a build has thousands of processes, so those with one problem share a sentence.
struct AllocatorProblem {
  Allocator::Kind kind;
  std::string allocator;  // "glibc (libc.so.6)"
  std::string reason;     // from because()
  Processes processes;
  uint64_t late_ns = 0;
};

std::vector<AllocatorProblem> find_problems(const Processes& processes, const auto& matches) {
  std::vector<AllocatorProblem> problems;
  std::map<std::pair<Allocator::Kind, std::string_view>, size_t> known;
  for (const Process* process : processes) {
    for (const Allocator& allocator : process->allocators()) {
      if (!matches(allocator)) continue;
      const auto [entry, added] =
          known.try_emplace({allocator.kind(), allocator.problem()}, problems.size());
      if (added) {
        const std::string file =
            allocator.path().empty() ? "" : fmt::format(" ({})", base_name(allocator.path()));
        problems.push_back(
            {allocator.kind(), allocator.name() + file, because(allocator.problem())});
      }
      AllocatorProblem& problem = problems[entry->second];
      if (added || problem.processes.back() != process) problem.processes.push_back(process);
      problem.late_ns = std::max(problem.late_ns, allocator.late_ns());
    }
  }
  return problems;
}

void warn_of_allocators(const proto::Recording& recording, const Processes& processes,
                        Warnings& warnings) {
  const std::string_view as_root = lacks_bpf(recording) ? "when run as root, " : "";
  for (const auto& problem : find_problems(processes, [](auto& a) { return !a.covered(); })) {
    if (problem.kind == Allocator::KIND_GO) {
      warnings.add_about(problem.processes, "go_heap",
                         "The Go heap of {} is seen only as mappings and pages (--view mapped or "
                         "resident), not object by object.{}",
                         lacks_bpf(recording) ? " Those views need root." : "");
    } else {
      warnings.add_about(problem.processes, "allocator_not_covered",
                         "{1} is not covered in {0}{2}. Its blocks are missing from the heap "
                         "views; {3}--view mapped shows what it took from the kernel.",
                         problem.allocator, problem.reason, as_root);
    }
  }
  warnings.add_about(
      those_that(processes, [](auto& one) { return one.allocators().empty(); }), "no_allocator",
      "No supported allocator was found in {}, so {}. A stripped static program looks like this.",
      lacks_bpf(recording) ? "nothing is seen there"
                           : "only mappings are seen there (--view mapped)");
  const auto is_partial = [](const Allocator& a) { return a.covered() && !a.problem().empty(); };
  for (const auto& problem : find_problems(processes, is_partial)) {
    warnings.add_about(problem.processes, "allocator_partly_covered",
                       "{1} is only partly covered in {0}{2}.", problem.allocator, problem.reason);
  }
  const auto is_late = [](const Allocator& a) { return a.covered() && a.late_ns() > 0; };
  for (const auto& problem : find_problems(processes, is_late)) {
    warnings.add_about(
        problem.processes, "probes_late",
        "The probes on {1} were attached up to {2} late in {0}; earlier calls are missing.",
        problem.allocator, format_duration(problem.late_ns));
  }
}

// The largest of each kind and file speaks for the others.
void warn_of_outside_heap(const proto::Recording& recording, const Processes& processes,
                          const DisplayStacks& stacks, uint32_t first_stack, Warnings& warnings) {
  std::vector<OutsidePart> parts = find_outside_heap(processes);
  std::erase_if(parts, std::not_fn(&OutsidePart::needs_warning));
  std::map<std::string_view, size_t> alike;
  for (const OutsidePart& part : parts) ++alike[part.what];
  for (const OutsidePart& part : parts) {
    const size_t count = std::exchange(alike[part.what], 0);
    if (count == 0) continue;
    const bool is_unknown =
        part.kind == OutsideKind::kUnknown || part.kind == OutsideKind::kUnplaced;
    warnings.add(is_unknown ? "memory_not_followed" : "outside_heap",
                 "{} of {}, {} of its anonymous memory, is missing from the heap views{}. {}",
                 format_size(part.bytes, View::kResident), describe(*part.process),
                 format_share(part.bytes, part.anonymous_bytes),
                 count > 1 ? ", and less in " + counted(count - 1, "other process") : "",
                 explain(part, recording, stacks, first_stack));
  }
}

Processes with_stack_that_ends(proto::Stack::End end, const proto::Recording& recording,
                               const Processes& processes) {
  if (std::ranges::count(recording.stacks(), end, &proto::Stack::end) == 0) return {};
  return those_that(processes, [&](const Process& process) {
    return std::ranges::any_of(process.usage(), [&](const proto::Usage& usage) {
      return recording.stacks(usage.stack()).end() == end;
    });
  });
}

void warn_of_losses(const proto::Recording& recording, const Processes& processes,
                    Warnings& warnings) {
  const Processes too_slow =
      those_that(processes, [](const Process& process) { return process.cost().ended_capture(); });
  if (!too_slow.empty()) {
    warnings.add(
        "over_budget",
        "The capture was ended early because it slowed {} too much. {} --max-slowdown allows more.",
        describe_all(too_slow),
        too_slow.front()->heap_source() == Process::HEAP_SOURCE_IN_PROCESS
            ? "A larger --sample-bytes costs less, and"
            : "Probes cost as much when sampling, but");
  } else if (recording.ending() == proto::Recording::ENDING_OVER_BUDGET) {
    warnings.add("over_budget",
                 "The capture was ended early because it slowed its target by more than the "
                 "daemon's budget allows. Root's captures have no budget.");
  }
  const bool by_agent = recording.origin() == proto::Recording::ORIGIN_AGENT;
  const proto::Losses& losses = recording.losses();
  if (const uint64_t events = lost_events(recording, processes); events > 0) {
    const bool by_recorders = std::ranges::all_of(processes, [](const Process* process) {
      return process->lost_events() == 0 ||
             process->heap_source() == Process::HEAP_SOURCE_IN_PROCESS;
    });
    const bool has_own_losses = std::ranges::any_of(
        processes, [](const Process* process) { return process->lost_events() != 0; });
    warnings.add("events_lost",
                 "The tracer lost {}, so any figure may be wrong. A block shown as live may have "
                 "been freed: do not take it for a leak. {}",
                 counted(events, "event"),
                 by_agent ? "Raise buffer_bytes in the daemon's config."
                 : by_recorders && (lacks_bpf(recording) || has_own_losses)
                     ? "It was stopped or starved, and the program went on."
                     : "--sample-bytes lowers the load.");
  }
  if (losses.processes() > 0) {
    warnings.add("processes_lost", "The tracer could not follow {}, whose memory is missing.",
                 counted(losses.processes(), "process"));
  }
  if (losses.blocks() > 0) {
    warnings.add("blocks_lost",
                 "The heap tracker was full and left out {}, so the figures are too low. {}",
                 counted(losses.blocks(), "allocation"),
                 by_agent ? "Raise memory_cap or sample_bytes in the daemon's config."
                          : "--sample-bytes keeps fewer blocks.");
  }
  if (losses.side_band_records() > 0) {
    warnings.add("side_band_lost",
                 "The tracer lost {} of code being mapped. The totals hold, but some frames may be "
                 "unnamed or misnamed.",
                 counted(losses.side_band_records(), "record"));
  }
  warnings.add_about(
      with_stack_that_ends(proto::Stack::END_OVERLOAD, recording, processes), "stacks_overloaded",
      "The tracer could not keep up with {}, and some stacks there are cut short. The "
      "totals hold, but their memory is missing under their callers.");
  if (!with_stack_that_ends(proto::Stack::END_TABLE_FULL, recording, processes).empty()) {
    warnings.add("stack_limit",
                 "{}. The totals hold, but {} stacks are counted together as [truncated].",
                 by_agent ? "The agent keeps only so many stacks, by max_stacks and memory_cap"
                          : "The limit on distinct stacks was reached",
                 by_agent ? "some" : "the later or smaller");
  }
}

void warn_of_heap_windows(const Processes& processes, View view, Warnings& warnings) {
  const Processes stale = those_that(processes, heap_age_ns);
  warnings.add_about(stale, "heap_dated", "The heap figures of {} are {}{} old{}. {}",
                     stale.size() > 1 ? "up to " : "",
                     format_duration(age_ns(stale, View::kLive).value_or(0)),
                     stale.size() == 1 ? because(stale.front()->heap_window().reason()) : "",
                     age_ns(processes, View::kLive)
                         ? "Blocks shown as live may have been freed since."
                         : "They are left out of the heap views; --pid PID shows them.");
  if (!info(view).of_heap) return;
  if (const Processes without = those_that(processes, lacks_heap); !without.empty()) {
    warnings.add(
        "no_heap_figures",
        "There are no heap figures for {}{}{}. --view resident shows who first touched the memory.",
        describe(*without.front()), because(without.front()->heap_window().reason()),
        without.size() == 1 ? "" : "; nor for " + counted(without.size() - 1, "other process"));
  }
  warnings.add_about(those_that(processes, heap_began_late), "heap_began_late",
                     "The heap of {} was not watched from its start, so older blocks are missing.");
}

void warn_of_leak_scans(const Processes& processes, View view, Warnings& warnings) {
  std::map<std::pair<bool, std::string_view>, Processes> by_problem;
  for (const Process* process : processes) {
    const std::string& problem = process->leak_scan().problem();
    if (!problem.empty()) by_problem[{was_scanned(*process), problem}].push_back(process);
  }
  for (const auto& [problem, group] : by_problem) {
    warnings.add_about(group, "leak_scan", "The leak scan of {} {}{}.",
                       problem.first ? "may be wrong" : "was not made", because(problem.second));
  }
  if (view != View::kLost) return;
  const auto was_skipped = [](const Process& process) {
    return !process.has_leak_scan() && !is_empty({&process}, View::kLive);
  };
  warnings.add_about(those_that(processes, was_skipped), "leak_scan",
                     "No leak scan was made of {}; --view live shows what was not freed there.");
}

void warn_of_pinned_pages(const proto::Recording& recording, const Processes& processes,
                          Warnings& warnings) {
  const Processes without = those_that(processes, std::not_fn(has_heap_pages));
  warnings.add_about(without, "pinned_incomplete", "There is no pinned view of {}: {}.",
                     why_no_pinned_view(recording, without));
  Figures older;
  const Processes among_older = those_that(processes, [&](const Process& process) {
    const proto::Amount& amount = process.heap_pages().among_older();
    if (process.fate() == Process::FATE_REPLACED || amount.count() == 0) return false;
    older += {amount.bytes(), amount.count()};
    return true;
  });
  warnings.add_about(among_older, "pinned_incomplete",
                     "In {}, pages that may hold blocks from before the window or the fork are "
                     "left out, and so is whatever {} there may pin.",
                     counted(older.count, "live block"));
}

void warn_of_samplers(const Processes& processes, View view, Warnings& warnings) {
  const Processes sampled = those_that(processes, &Process::has_sampler);
  // A silent sampler among others that gave samples is most likely in a small helper process.
  // Every view warns, because a report without heap figures chooses another view by itself.
  if (is_empty(sampled, View::kAllocated)) {
    warnings.add_about(sampled, "sampler_silent",
                       "The sampler of {} gave no sample: little was allocated while it was "
                       "watched, or it is switched off, or loaded after the allocator.");
  }
  if (view == View::kFailed) {
    warnings.add_about(sampled, "sampler_blind",
                       "The sampler of {} does not tell of refused allocations, so only refused "
                       "mappings are seen there.");
  } else if (view == View::kTemporary) {
    warnings.add_about(
        those_that(sampled, [](auto& one) { return one.sampler().foreign(); }), "sampler_blind",
        "The sampler of {} does not tell which blocks were temporary, so they are missing.");
  }
}

void warn_of_recording(const proto::Recording& recording, const Processes& processes, View view,
                       Warnings& warnings) {
  // Where the agent's probes are detached, the heap window says why.
  const auto is_probed = [](const Process& one) { return !lacks_heap(one) && !heap_age_ns(one); };
  warn_of_allocators(recording, those_that(processes, is_probed), warnings);
  warn_of_losses(recording, processes, warnings);
  warn_of_heap_windows(processes, view, warnings);
  warn_of_leak_scans(processes, view, warnings);
  warn_of_samplers(processes, view, warnings);
  if (view == View::kPinned) warn_of_pinned_pages(recording, processes, warnings);
  for (const auto& text : runtime_problems(recording, processes))
    warnings.add("runtime_frames", "{}", text);
  for (const auto& text : module_problems(recording, processes)) warnings.add("names", "{}", text);
  if (!is_of_first_touch(view)) return;
  const auto is_unconfirmed = [](const Process& process) {
    return process.resident_unconfirmed() && process.fate() != Process::FATE_REPLACED;
  };
  warnings.add_about(those_that(processes, is_unconfirmed), "resident_unconfirmed",
                     "The resident figures of {} could not be checked against page tables, which "
                     "were gone. Pages that were swapped out, or only read, still count.");
}

void warn_of_peak(const HeapPeak& peak, Warnings& warnings) {
  constexpr Sum kNegligibleParts = 20;
  const Sum negligible = peak.figures.bytes / kNegligibleParts;
  if (peak.at_most_bytes - peak.figures.bytes > negligible) {
    warnings.add("peak_uncertain",
                 "The processes were seen to hold {} at one moment. Their timelines are too coarse "
                 "to rule out up to {}; --pid PID gives one process's exact peak.",
                 format_size(peak.figures.bytes, View::kPeak),
                 format_size(peak.at_most_bytes, View::kPeak));
  }
  if (peak.unknown_stack_bytes > negligible) {
    warnings.add("peak_stacks_unknown",
                 "{} of the peak is shown as [truncated]: it is in processes that were not at "
                 "their own peaks then. --pid PID shows one process's own peak.",
                 format_size(peak.unknown_stack_bytes, View::kPeak));
  }
}

// After its own restart, an eviction or a time without probes, the agent counts from zero.
Processes restarted_since_base(const Table& table) {
  const auto start_unix_ns = [&](const proto::Recording& recording, const Process& process) {
    return recording.start_unix_ns() +
           (info(table.view).of_heap ? process.heap_window().start_ns() : process.start_ns());
  };
  const proto::Recording& base = table.base->recording;
  if (table.recording.origin() != proto::Recording::ORIGIN_AGENT ||
      base.origin() != proto::Recording::ORIGIN_AGENT ||
      base.host_name() != table.recording.host_name()) {
    return {};
  }
  absl::flat_hash_map<uint32_t, const Process*> before;
  for (const Process* process : table.base->processes) before[process->pid()] = process;
  return those_that(table.processes, [&](const Process& process) {
    const auto found = before.find(process.pid());
    return found != before.end() && found->second->executable() == process.executable() &&
           start_unix_ns(base, *found->second) != start_unix_ns(table.recording, process);
  });
}

std::string left_out_text(const Table& table) {
  const auto figures = [&](const Figures& part) {
    return format_figures(part, table.view, table.unit);
  };
  if (table.view == View::kGrowth) {
    return "a change of " +
           format_change(static_cast<Change>(table.left_out.bytes - table.base_left_out.bytes),
                         table.view, Unit::kBytes);
  }
  const Sum part = table.left_out.in(table.unit);
  return fmt::format("{} ({} of {}){}", figures(table.left_out),
                     format_share(part, part + table.figures.in(table.unit)), info(table.view).name,
                     table.base ? ", and of the base " + figures(table.base_left_out) : "");
}

}  // namespace

bool Warning::leaves_figures_in_doubt() const {
  constexpr std::array<std::string_view, 10> kTotalsHold{
      "side_band_lost",      "stacks_overloaded",    "stack_limit",     "over_budget",
      "unknown_function",    "resident_unconfirmed", "heap_began_late", "peak_uncertain",
      "peak_stacks_unknown", "runtime_frames"};
  return !is_of_names() && !is_of_filters() && std::ranges::count(kTotalsHold, kind) == 0;
}

bool Warning::affects(const Table& table) const {
  constexpr std::array<std::string_view, 5> kOnlyOfHeap{"allocator_partly_covered", "probes_late",
                                                        "blocks_lost", "heap_dated", "leak_scan"};
  if (kind == "resident_unconfirmed")
    return std::ranges::any_of(table.processes, &Process::end_swap_bytes);
  return info(table.view).of_heap || std::ranges::count(kOnlyOfHeap, kind) == 0;
}

std::vector<Warning> find_warnings(const Table& table) {
  Warnings warnings;
  warn_of_outside_heap(table.recording, table.processes, table.stacks, 0, warnings);
  warn_of_recording(table.recording, table.processes, table.view, warnings);
  if (table.peak) warn_of_peak(*table.peak, warnings);
  if (table.base != nullptr) {
    warnings.prefix = "In the base: ";
    warn_of_outside_heap(table.base->recording, table.base->processes, table.stacks,
                         table.base->first_stack, warnings);
    warn_of_recording(table.base->recording, table.base->processes, table.view, warnings);
    if (table.base_peak) warn_of_peak(*table.base_peak, warnings);
    warnings.prefix.clear();
    warnings.add_about(restarted_since_base(table), "began_again",
                       "The agent's figures of {} began again between the two dumps, so what seems "
                       "to have shrunk may still be held.");
  }
  for (const std::string& name : table.stacks.unknown_functions()) {
    warnings.add("unknown_function", "--alloc-fn {} has no effect: no frame has that name.", name);
  }
  if (table.stacks.has_filters())
    warnings.add("filtered", "The filters left out {}.", left_out_text(table));
  return std::move(warnings.all);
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

}  // namespace alloctrace::report

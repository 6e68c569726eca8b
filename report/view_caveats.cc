// The warnings that depend on the view and the options.
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "base/units.h"
#include "report/phrases.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

using proto::Process;

template <class Matches>
Processes those_that(const Processes& processes, Matches matches) {
  Processes found;
  for (const Process* process : processes) {
    if (matches(*process)) found.push_back(process);
  }
  return found;
}

void add_missing_heap_warnings(const Processes& processes, std::vector<Warning>& warnings) {
  const Processes without = those_that(processes, lacks_heap);
  if (!without.empty()) {
    warnings.push_back(
        {"no_heap_figures",
         fmt::format("There are no heap figures for {}{}{}. --view resident shows who holds the "
                     "memory.",
                     describe(*without.front()), because(without.front()->heap_window().reason()),
                     without.size() == 1
                         ? ""
                         : "; nor for " + counted(without.size() - 1, "other process"))});
  }
  const Processes late = those_that(processes, heap_began_late);
  if (!late.empty()) {
    warnings.push_back(
        {"heap_began_late",
         fmt::format("The heap of {} was not watched from its start, so older blocks are missing.",
                     describe_all(late))});
  }
}

void add_dated_warning(const Processes& processes, std::vector<Warning>& warnings) {
  const Processes dated = those_that(
      processes, [](const Process& process) { return heap_age_ns(process).has_value(); });
  if (dated.empty()) return;
  const bool are_summed = age_ns(processes, View::kLive).has_value();
  warnings.push_back(
      {"heap_dated",
       fmt::format("The heap figures of {} are {}{} old{}. {}", describe_all(dated),
                   dated.size() > 1 ? "up to " : "",
                   format_duration(age_ns(dated, View::kLive).value_or(0)),
                   dated.size() > 1 ? "" : because(dated.front()->heap_window().reason()),
                   are_summed ? "Blocks shown as live may have been freed since."
                              : "They are left out of the heap views; --pid PID shows them.")});
}

void add_scan_warnings(const Processes& processes, View view, std::vector<Warning>& warnings) {
  std::map<std::pair<bool, std::string_view>, Processes> troubled;
  for (const Process* process : processes) {
    const std::string& problem = process->leak_scan().problem();
    if (!problem.empty()) troubled[{was_scanned(*process), problem}].push_back(process);
  }
  for (const auto& [trouble, group] : troubled) {
    warnings.push_back({"leak_scan", fmt::format("The leak scan of {} {}{}.", describe_all(group),
                                                 trouble.first ? "may be wrong" : "was not made",
                                                 because(trouble.second))});
  }
  const Processes passed_over = those_that(processes, [](const Process& process) {
    return !process.has_leak_scan() && !is_empty({&process}, View::kLive);
  });
  if (view == View::kLost && !passed_over.empty()) {
    warnings.push_back({"leak_scan", fmt::format("No leak scan was made of {}; --view live shows "
                                                 "what was not freed there.",
                                                 describe_all(passed_over))});
  }
}

void add_sampler_warning(const Processes& processes, View view, std::vector<Warning>& warnings) {
  // Among others that gave samples, a silent one is most likely a small helper.
  // In every view, since a report without heap figures turns to another by itself.
  const Processes sampled =
      those_that(processes, [](const Process& process) { return process.has_sampler(); });
  if (!sampled.empty() && is_empty(sampled, View::kAllocated)) {
    warnings.push_back(
        {"sampler_silent",
         fmt::format("The sampler of {} gave no sample: little was allocated while it was "
                     "watched, or it is switched off, or loaded after the allocator.",
                     describe_all(sampled))});
  }
  const Processes blind = those_that(processes, [view](const Process& process) {
    return view == View::kFailed ? process.has_sampler()
                                 : view == View::kTemporary && process.sampler().foreign();
  });
  if (blind.empty()) return;
  warnings.push_back(
      {"sampler_blind",
       fmt::format("The sampler of {} does not tell {}.", describe_all(blind),
                   view == View::kFailed
                       ? "of refused allocations, so only refused mappings are seen there"
                       : "which blocks were temporary, so they are missing")});
}

std::vector<Warning> warnings_of_view(const proto::Recording& recording, const Processes& processes,
                                      View view) {
  std::vector<Warning> warnings;
  add_dated_warning(processes, warnings);
  if (info(view).of_heap) add_missing_heap_warnings(processes, warnings);
  add_scan_warnings(processes, view, warnings);
  add_sampler_warning(processes, view, warnings);
  const Processes unconfirmed = those_that(processes, [](const Process& process) {
    return process.resident_unconfirmed() && process.fate() != Process::FATE_REPLACED;
  });
  if ((view == View::kResident || view == View::kGrowth) && !unconfirmed.empty()) {
    warnings.push_back(
        {"resident_unconfirmed",
         fmt::format("The resident figures of {} could not be checked against page tables, which "
                     "were gone. Pages that were swapped out, or only read, still "
                     "count.",
                     describe_all(unconfirmed))});
  }
  std::vector<Warning> all = find_warnings(recording, processes);
  for (Warning& warning : warnings) all.push_back({warning.kind, printable(warning.message)});
  return all;
}

// After its own restart, an eviction or a time without probes, the agent counts from nothing.
Processes begun_again_since_base(const Table& table) {
  const auto begun_unix_ns = [&](const proto::Recording& recording, const Process& process) {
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
           begun_unix_ns(base, *found->second) != begun_unix_ns(table.recording, process);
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

std::vector<Warning> find_warnings(const Table& table) {
  std::vector<Warning> warnings = warnings_of_view(table.recording, table.processes, table.view);
  if (table.base != nullptr) {
    for (const Warning& warning :
         warnings_of_view(table.base->recording, table.base->processes, table.view)) {
      warnings.push_back({warning.kind, "In the base: " + warning.message});
    }
    if (const Processes anew = begun_again_since_base(table); !anew.empty()) {
      warnings.push_back(
          {"began_again",
           printable(fmt::format("The agent's figures of {} began again between the two "
                                 "dumps, so what seems to have shrunk may still be held.",
                                 describe_all(anew)))});
    }
  }
  for (const std::string& name : table.stacks.unknown_functions()) {
    warnings.push_back({"unknown_function",
                        fmt::format("--alloc-fn {} has no effect: no frame has that name.", name)});
  }
  if (table.stacks.has_filters()) {
    warnings.push_back({"filtered", fmt::format("The filters left out {}.", left_out_text(table))});
  }
  return warnings;
}

}  // namespace alloctrace::report

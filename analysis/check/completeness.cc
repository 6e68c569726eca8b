#include "analysis/check/completeness.h"

#include <algorithm>

#include "report/phrases.h"
#include "report/table/outside_heap.h"

namespace alloctrace::check {
namespace {

using proto::Process;
using proto::Recording;
using report::Processes;
using report::Warning;

bool is_gap(const Warning& warning, const report::Table& table) {
  if (warning.kind == "leak_scan") return table.view == report::View::kLost;
  return warning.kind != "outside_heap" && warning.leaves_figures_in_doubt();
}

// A report warns of a runtime's heap only when it is most of a large process. Static data is no
// heap, however large.
std::optional<std::string> find_other_heap(const Processes& processes) {
  for (const report::OutsidePart& part : report::find_outside_heap(processes)) {
    const bool has_own_warning =
        part.kind == report::OutsideKind::kUnknown ||
        (part.kind == report::OutsideKind::kUnplaced && part.needs_warning());
    if (part.is_missed_heap() && part.kind != report::OutsideKind::kStaticData &&
        !has_own_warning) {
      return fmt::format("{} of {} is in {}, which no limit covers.",
                         report::format_size(part.bytes, report::View::kResident),
                         report::describe(*part.process), part.what);
    }
  }
  return {};
}

// The command decides what else gets to run, so its fate counts whether it is selected or not.
Processes with_command(const Recording& recording, Processes processes) {
  const Process* command = nullptr;
  for (const Process& process : recording.processes()) {
    const bool follows = command == nullptr || (command->fate() == Process::FATE_REPLACED &&
                                                command->pid() == process.pid());
    if (follows) command = &process;
  }
  if (command != nullptr && std::ranges::count(processes, command) == 0)
    processes.push_back(command);
  return processes;
}

void add_gaps_of_ending(const Recording& recording, const Processes& processes, const auto& add) {
  const Processes involved = with_command(recording, processes);
  const auto with_fate = [&](Process::Fate fate) {
    return report::those_that(involved, [&](const Process& one) { return one.fate() == fate; });
  };
  if (const Processes running = with_fate(Process::FATE_RUNNING); !running.empty()) {
    add("ended_early",
        fmt::format("The recording ended before {} did.", report::describe_all(running)));
  } else if (recording.ending() != Recording::ENDING_TARGET_EXITED) {
    add("ended_early", "The recording was stopped before every process had ended.");
  }
  if (const Processes killed = with_fate(Process::FATE_KILLED); !killed.empty()) {
    add("killed",
        fmt::format("A signal ({}) cut short the work of {}.",
                    report::signal_word(killed.front()->signal()), report::describe_all(killed)));
  }
}

// What a report need not warn of, since it claims to show no more than its window.
void add_gaps_of_window(const Recording& recording, const Processes& processes,
                        std::string_view prefix, std::vector<Warning>& gaps) {
  const auto add = [&](std::string_view kind, const std::string& message) {
    gaps.push_back({kind, std::string(prefix) + message});
  };
  if (processes.empty()) add("no_process", "No process was recorded.");
  if (const auto other_heap = find_other_heap(processes)) add("outside_heap", *other_heap);
  if (report::heap_sample_bytes(recording, processes) > 0 ||
      std::ranges::any_of(processes, [](const Process* process) {
        return process->has_sampler() || process->cost().has_sampled_since_ns();
      })) {
    add("sampled",
        "The heap was sampled, so its figures are estimates. Record without --sample-bytes and "
        "--sampler.");
  }
  if (recording.origin() != Recording::ORIGIN_RUN ||
      std::ranges::any_of(processes, &Process::predates_window)) {
    return add("began_late",
               "The program was running before the recording began, so earlier blocks are missing. "
               "Record it with `alloctrace run`.");
  }
  add_gaps_of_ending(recording, processes, add);
}

}  // namespace

std::vector<Warning> find_gaps(const report::Table& table) {
  std::vector<Warning> gaps;
  add_gaps_of_window(table.recording, table.processes, "", gaps);
  if (table.base != nullptr)
    add_gaps_of_window(table.base->recording, table.base->processes, "In the base: ", gaps);
  for (Warning& warning : report::find_warnings(table)) {
    if (is_gap(warning, table)) gaps.push_back(std::move(warning));
  }
  return gaps;
}

std::vector<Warning> find_gaps(const report::ErrorList& list) {
  std::vector<Warning> gaps = list.warnings;
  std::erase_if(gaps, [](const Warning& warning) { return warning.kind != "error_check"; });
  add_gaps_of_ending(list.recording, list.processes,
                     [&](std::string_view kind, std::string message) {
                       gaps.push_back({kind, std::move(message)});
                     });
  return gaps;
}

}  // namespace alloctrace::check

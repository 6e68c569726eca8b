#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/container.h"
#include "base/text.h"
#include "base/units.h"
#include "proto/capture_cost.h"
#include "report/function_names.h"
#include "report/table/outside_heap.h"
#include "report/text/sections.h"

namespace alloctrace::report {
namespace {

using proto::Process;
using proto::Recording;

constexpr size_t kScreenProcesses = 3;

std::string fate_of(const Process& process) {
  switch (process.fate()) {
    case Process::FATE_RUNNING: return "was still running";
    case Process::FATE_EXITED: return fmt::format("exited with status {}", process.exit_code());
    case Process::FATE_REPLACED: return "was replaced by exec";
    case Process::FATE_KILLED: return "was killed by " + signal_word(process.signal());
    default: return "ended";
  }
}

// The first process, as the program that it ended up being.
const Process& target_of(const Processes& processes) {
  const Process* target = processes.front();
  for (const Process* process : processes) {
    if (process->pid() == target->pid() && target->fate() == Process::FATE_REPLACED) {
      target = process;
    }
  }
  return *target;
}

// Such a recording has no one target.
bool is_dump_of_many(const Recording& recording, const Processes& processes) {
  return recording.origin() == Recording::ORIGIN_AGENT && has_several_pids(processes);
}

void write_target(const Table& table, bool details, bool whole, Page& page) {
  if (table.processes.empty()) return page.field("Process", "none was recorded");
  const std::string& host = table.recording.host_name();
  if (is_dump_of_many(table.recording, table.processes)) {
    return page.field("Processes", fmt::format("{}{}{}, summed; --pid PID selects one",
                                               format_count(table.processes.size()),
                                               host.empty() ? "" : " on ", host));
  }
  const Process& target = target_of(table.processes);
  std::string text =
      fmt::format("{}{}{} {}", describe(target), host.empty() ? "" : " on ", host, fate_of(target));
  const size_t others = count_pids(table.processes) - 1;
  if (!details && others > 0)
    text += fmt::format("; summed with {} (--pid selects one)", counted(others, "other"));
  page.field("Process", text);
  if (!target.container().empty()) page.field("Container", container_of(target).describe());
  if (!details) return;
  if (!target.unit().empty()) page.field("Unit", target.unit());
  if (target.arguments().empty()) return;
  const std::string command = fmt::format("{}", fmt::join(target.arguments(), " "));
  page.field("Command", whole ? command : shorten(command, page.columns() - Page::kLabelColumns));
}

void write_processes(const Table& table, bool whole, Page& page) {
  if (table.processes.size() < 2 || is_dump_of_many(table.recording, table.processes)) return;
  std::vector<std::pair<Sum, const Process*>> ranked;
  const size_t pids = count_pids(table.processes);
  Sum total = 0;
  for (const Process* process : summed_in(table.processes, table.view)) {
    const Sum figure =
        (table.peak ? table.peak->share_of(*process) : total_of(*process, table.view))
            .in(table.unit);
    if (figure > 0 && table.view != View::kGrowth) ranked.emplace_back(figure, process);
    total += figure;
  }
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  std::string summary = counted(pids, "process");
  if (pids < table.processes.size()) {
    summary += fmt::format(" running {}", counted(table.processes.size(), "program"));
  }
  page.field("Summed", summary + (pids > 1 ? "; --pid PID selects one" : ""));
  if (!whole) ranked.resize(std::min(ranked.size(), kScreenProcesses));
  for (const auto& [figure, process] : ranked) {
    page.field("", fmt::format("{} of {}: {} {}", format_share(figure, total),
                               info(table.view).name, describe(*process), fate_of(*process)));
  }
}

// Empty where everything comes from probes as a matter of course.
std::string heap_sources_text(const Processes& processes) {
  const Processes in_process = those_that(processes, [](const Process& process) {
    return process.heap_source() == Process::HEAP_SOURCE_IN_PROCESS && !process.has_sampler();
  });
  const Processes by_probes = those_that(
      processes, [](const Process& process) { return !process.probes_reason().empty(); });
  if (by_probes.empty()) return in_process.empty() ? "" : ", recorded in-process";
  return fmt::format(", {}by probes in {} ({})",
                     in_process.empty() ? "" : "recorded in-process, but ", describe_all(by_probes),
                     by_probes.front()->probes_reason());
}

void write_source(const Table& table, bool details, Page& page) {
  const Recording& recording = table.recording;
  std::set<std::string> covered;
  for (const Process* process : table.processes) {
    for (const proto::Allocator& allocator : process->allocators()) {
      if (!allocator.covered()) continue;
      covered.insert(!process->has_sampler() ? allocator.name()
                     : allocator.path().starts_with("/memfd:")
                         ? "the attached sampler"
                         : fmt::format("the sampler in {}", base_name(allocator.path())));
    }
  }
  const uint64_t sample_bytes = heap_sample_bytes(recording, table.processes);
  std::string text =
      recording.origin() == Recording::ORIGIN_AGENT ? "no probes on the heap" : "no heap allocator";
  if (covered.empty() && recording.origin() == Recording::ORIGIN_AGENT &&
      has_view(recording, table.processes, View::kLive)) {
    covered.insert("malloc");  // the probes were attached earlier
  }
  if (!covered.empty() && sample_bytes == 0) {
    text = fmt::format("exact: every call to {}{}", fmt::join(covered, ", "),
                       heap_sources_text(table.processes));
  } else if (!covered.empty()) {
    // Only its samples tell a sampler's interval.
    const bool is_known = !std::ranges::all_of(table.processes, [](const Process* process) {
      return process->has_sampler() && process->sampler().sample_bytes() == 0;
    });
    text = fmt::format("{}{}{}: heap figures are estimates (+/- at 95%)", fmt::join(covered, ", "),
                       heap_sources_text(table.processes),
                       is_known ? ", sampled once per " + format_bytes(sample_bytes) : "");
  }
  if (recording.mapping_source() == Recording::MAPPING_SOURCE_SYSCALLS) {
    text += details || table.view == View::kMapped ? "; every mapping system call" : "";
  } else if (recording.mapping_source() == Recording::MAPPING_SOURCE_LIBC) {
    text += "; only the mappings made through libc";
  } else if (lacks_bpf(recording)) {
    text += "; no mappings or pages, which need BPF and so root";
  }
  if (recording.resident_sample_pages() > 0 && (details || is_of_first_touch(table.view))) {
    text += fmt::format("; 1 page in {}", format_count(recording.resident_sample_pages()));
  }
  page.field("Source", text);
}

void write_cost(const Processes& processes, Page& page) {
  const Processes measured =
      those_that(processes, [](const Process& one) { return one.has_cost(); });
  if (measured.empty()) return;
  const Process& slowest = **std::ranges::max_element(
      measured, {}, [](const Process* process) { return process->cost().added_ns(); });
  std::string text = fmt::format("about {} of CPU time{}, a slowdown of {}",
                                 format_duration(slowest.cost().added_ns()),
                                 measured.size() > 1 ? " in " + describe(slowest) : "",
                                 format_slowdown(proto::slowdown_of(slowest.cost())));
  const Processes sampled =
      those_that(measured, [](const Process& one) { return one.cost().has_sampled_since_ns(); });
  if (!sampled.empty()) {
    const proto::CaptureCost& first = sampled.front()->cost();
    text += fmt::format(
        "; it went over to sampling{} after {} to keep within {}, and --max-slowdown allows more",
        processes.size() > 1 ? " in " + describe_all(sampled) : "",
        format_duration(first.sampled_since_ns()),
        first.max_slowdown() != 0 ? format_slowdown(first.max_slowdown()) : "its budget");
  }
  page.field("Cost", text);
}

std::string_view ending_of(const Recording& recording) {
  switch (recording.ending()) {
    case Recording::ENDING_STILL_RUNNING: return " and still open";
    case Recording::ENDING_DURATION_ELAPSED: return " until its time was up";
    case Recording::ENDING_STOPPED: return " until it was stopped";
    case Recording::ENDING_TARGET_EXITED: return " until the target ended";
    case Recording::ENDING_OVER_BUDGET: return " until it cost the target too much";
    default: return "";
  }
}

std::string window_text(const Recording& recording, const Processes& processes) {
  if (recording.origin() != Recording::ORIGIN_AGENT) {
    return fmt::format("{}, from {}{}{}", format_duration(recording.duration_ns()),
                       recording.origin() == Recording::ORIGIN_RUN ? "the command's start at " : "",
                       format_utc(recording.start_unix_ns()), ending_of(recording));
  }
  if (processes.empty() || is_dump_of_many(recording, processes)) {
    return fmt::format("each process's own, of up to {}, until {}",
                       format_duration(recording.duration_ns()),
                       format_utc(recording.start_unix_ns() + recording.duration_ns()));
  }
  const Process& process = target_of(processes);
  const auto since = [&](uint64_t time) {
    return format_duration(process.end_ns() - std::min(process.end_ns(), time));
  };
  std::string text = fmt::format(
      "{}, from {} until {}", since(process.start_ns()),
      process.predates_window() ? "when the agent found the process" : "the process's start",
      format_utc(recording.start_unix_ns() + process.end_ns()));
  if (heap_began_late(process)) {
    text += fmt::format("; no heap block older than {} is seen",
                        since(process.heap_window().start_ns()));
  }
  return text;
}

void write_unseen(const Table& table, const Coverage& coverage, bool details, Page& page) {
  std::vector<std::string> unseen;
  if (coverage.earlier_anonymous_bytes > 0) {
    unseen.push_back(
        fmt::format("{} of anonymous memory was resident before the window and is not explained",
                    format_size(coverage.earlier_anonymous_bytes, View::kLive)));
  } else if (details && std::ranges::any_of(table.processes, &Process::predates_window)) {
    unseen.emplace_back("memory from before the window is not explained");
  }
  if (details && coverage.unmatched_frees > 0) {
    unseen.push_back(counted(coverage.unmatched_frees, "free") + " of older blocks");
  }
  if (details && coverage.abandoned_calls > 0) {
    unseen.push_back(counted(coverage.abandoned_calls, "call") +
                     " left by an exception or longjmp");
  }
  if (!unseen.empty()) page.field("Not seen", fmt::format("{}", fmt::join(unseen, "; ")));
}

void write_coverage(const Table& table, const Coverage& coverage, Page& page) {
  const Sum whole = table.figures.in(table.unit);
  if (whole == 0) return;
  constexpr Sum kParts = 100'000;
  const auto followed = static_cast<Sum>(heap_coverage(table.processes).value_or(1) * kParts);
  const bool tells_of_heap = info(table.view).of_heap && followed != 0 && followed < kParts;
  page.field(
      "Coverage",
      fmt::format("{} of {} on complete stacks, {} from named functions; {} of {} named{}",
                  format_share(coverage.complete.in(table.unit), whole),
                  table.unit == Unit::kBytes ? "bytes" : "the count",
                  format_share(coverage.named.in(table.unit), whole),
                  format_count(coverage.named_frames), counted(coverage.frames, "frame"),
                  tells_of_heap ? fmt::format("; the heap views cover {} of anonymous memory",
                                              format_share(followed, kParts))
                                : ""));
}

void write_base(const Table& table, Page& page) {
  if (table.base == nullptr) return;
  const Processes& processes = table.base->processes;
  page.field(
      "Base",
      fmt::format("{}; {}{}", processes.empty() ? "no process" : describe_all(processes),
                  window_text(table.base->recording, processes), format_age(table.base_age_ns)));
}

}  // namespace

void write_overview(const Table& table, const Coverage& coverage, const Options& options,
                    Page& page) {
  const bool whole = options.top.has_value();
  write_target(table, options.details, whole, page);
  if (options.details) write_processes(table, whole, page);
  write_source(table, options.details, page);
  write_cost(table.processes, page);
  page.field("Window", window_text(table.recording, table.processes));
  write_unseen(table, coverage, options.details, page);
  write_base(table, page);
  write_leak_summary(table, page);
  if (!options.details) {
    write_main_totals(table, page);
    if (table.view == View::kPinned) write_memory_breakdowns(table, whole, page);
    return;
  }
  write_coverage(table, coverage, page);
  write_totals(table, page);
  write_rising(table, whole, page);
  write_outside_heap(table, whole, page);
  write_memory_breakdowns(table, whole, page);
}

}  // namespace alloctrace::report

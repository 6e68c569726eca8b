#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ctime>
#include <set>

#include "base/units.h"
#include "daemon/report/function_names.h"
#include "daemon/report/text_page.h"

namespace alloctrace::report {
namespace {

using proto::Process;
using proto::Recording;

constexpr size_t kLabelColumns = 11;
constexpr size_t kScreenWarnings = 6;
constexpr size_t kScreenProcesses = 3;

void field(Page& page, std::string_view label, std::string_view text) {
  page.paragraph(fmt::format("{:<{}}", label, kLabelColumns), text);
}

void write_warnings(const Table& table, bool whole, Page& page) {
  const std::vector<Warning> warnings = find_warnings(table.recording, table.processes);
  std::set<std::string_view> kinds;
  size_t shown = 0;
  for (const Warning& warning : warnings) {
    // No kind of trouble is ever left out, only more of the same.
    if (!kinds.insert(warning.kind).second && !whole && shown >= kScreenWarnings) continue;
    page.paragraph("Warning: ", warning.message);
    ++shown;
  }
  if (shown < warnings.size()) {
    page.paragraph("Warning: ",
                   fmt::format("{} more like these; --top N shows all.", warnings.size() - shown));
  }
  if (!warnings.empty()) page.line();
}

std::string fate_of(const Process& process) {
  switch (process.fate()) {
    case Process::FATE_RUNNING: return "was still running";
    case Process::FATE_EXITED: return fmt::format("exited with status {}", process.exit_code());
    case Process::FATE_REPLACED: return "was replaced by exec";
    case Process::FATE_KILLED: {
      const char* name = sigabbrev_np(static_cast<int>(process.signal()));
      return name ? fmt::format("was killed by SIG{}", name)
                  : fmt::format("was killed by signal {}", process.signal());
    }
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

void write_target(const Table& table, bool whole, Page& page) {
  if (table.processes.empty()) return field(page, "Process", "none was recorded");
  const Process& target = target_of(table.processes);
  const std::string& host = table.recording.host_name();
  field(page, "Process",
        fmt::format("{}{}{} {}", describe(target), host.empty() ? "" : " on ", host,
                    fate_of(target)));
  if (target.arguments().empty()) return;
  const std::string command = fmt::format("{}", fmt::join(target.arguments(), " "));
  field(page, "Command", whole ? command : shorten(command, page.columns() - kLabelColumns));
}

void write_processes(const Table& table, bool whole, Page& page) {
  if (table.processes.size() < 2) return;
  std::vector<std::pair<Sum, const Process*>> ranked;
  std::set<uint32_t> pids;
  for (const Process* process : table.processes) {
    pids.insert(process->pid());
    const Sum figure = total_of(*process, table.view).in(table.unit);
    if (figure > 0) ranked.emplace_back(figure, process);
  }
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  std::string summary = counted(pids.size(), "process");
  if (pids.size() < table.processes.size()) {
    summary += fmt::format(" running {}", counted(table.processes.size(), "program"));
  }
  field(page, "Summed", summary + (pids.size() > 1 ? "; --pid PID selects one" : ""));
  if (!whole) ranked.resize(std::min(ranked.size(), kScreenProcesses));
  for (const auto& [figure, process] : ranked) {
    field(page, "",
          fmt::format("{} of {}: {} {}", format_share(figure, table.figures.in(table.unit)),
                      info(table.view).name, describe(*process), fate_of(*process)));
  }
}

void write_source(const Table& table, Page& page) {
  const Recording& recording = table.recording;
  std::set<std::string_view> covered;
  for (const Process* process : table.processes) {
    for (const proto::Allocator& allocator : process->allocators()) {
      if (allocator.covered()) covered.insert(allocator.name());
    }
  }
  std::string text = "no heap allocator";
  if (!covered.empty() && recording.sample_bytes() == 0) {
    text = fmt::format("exact: every call to {}", fmt::join(covered, ", "));
  } else if (!covered.empty()) {
    text = fmt::format("{}, sampled once per {}: heap figures are estimates (+/- at 95%)",
                       fmt::join(covered, ", "), format_bytes(recording.sample_bytes()));
  }
  if (recording.mapping_source() == Recording::MAPPING_SOURCE_SYSCALLS) {
    text += "; every mapping system call";
  } else if (recording.mapping_source() == Recording::MAPPING_SOURCE_LIBC) {
    text += "; only the mappings made through libc";
  }
  field(page, "Source", text);
}

std::string utc_time(uint64_t unix_ns) {
  const auto seconds = static_cast<time_t>(unix_ns / 1'000'000'000);
  tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), strftime(text.data(), text.size(), "%F %T UTC", &parts)};
}

std::string_view ending_of(const Recording& recording) {
  switch (recording.ending()) {
    case Recording::ENDING_STILL_RUNNING: return " and still open";
    case Recording::ENDING_DURATION_ELAPSED: return " until its time was up";
    case Recording::ENDING_STOPPED: return " until it was stopped";
    case Recording::ENDING_TARGET_EXITED: return " until the target ended";
    default: return "";
  }
}

void write_window(const Table& table, const Coverage& coverage, Page& page) {
  const Recording& recording = table.recording;
  field(page, "Window",
        fmt::format("{}, from {}{}{}", format_duration(recording.duration_ns()),
                    recording.origin() == Recording::ORIGIN_RUN ? "the command's start at " : "",
                    utc_time(recording.start_unix_ns()), ending_of(recording)));

  std::vector<std::string> unseen;
  if (coverage.earlier_anonymous_bytes > 0) {
    unseen.push_back(
        fmt::format("{} of anonymous memory was resident before the window and is not explained",
                    format_size(coverage.earlier_anonymous_bytes, View::kLive)));
  } else if (std::ranges::any_of(table.processes, &Process::predates_window)) {
    unseen.emplace_back("memory from before the window is not explained");
  }
  if (coverage.unmatched_frees > 0) {
    unseen.push_back(counted(coverage.unmatched_frees, "free") + " of older blocks");
  }
  if (coverage.abandoned_calls > 0) {
    unseen.push_back(counted(coverage.abandoned_calls, "call") +
                     " left by an exception or longjmp");
  }
  if (!unseen.empty()) field(page, "Not seen", fmt::format("{}", fmt::join(unseen, "; ")));
}

void write_coverage(const Table& table, const Coverage& coverage, Page& page) {
  const Sum whole = table.figures.in(table.unit);
  if (whole == 0) return;
  field(page, "Coverage",
        fmt::format("{} of {} on complete stacks, {} from named functions; {} of {} named",
                    format_share(coverage.complete.in(table.unit), whole),
                    table.unit == Unit::kBytes ? "bytes" : "the count",
                    format_share(coverage.named.in(table.unit), whole),
                    format_count(coverage.named_frames), counted(coverage.frames, "frame")));
}

std::string total_text(const Table& table, View view) {
  constexpr double kErrorsAt95Percent = 1.96;
  const Figures total = view == table.view ? table.figures : total_of(table.processes, view);
  std::string text = fmt::format("{:<10}", info(view).name);
  if (total.empty()) return text + "none";
  if (view == View::kSpacetime) {
    // When its rows are shown, the total is theirs, rounding included.
    const bool shown = view == table.view && table.unit == Unit::kBytes;
    return text + format_size(shown ? table.total * table.scale.step : total.bytes, view);
  }
  text += format_figures(total, view, Unit::kBytes);
  if (total.variance > 0) {
    const auto error = static_cast<Sum>(kErrorsAt95Percent * std::sqrt(total.variance));
    text += fmt::format(" (+/- {})", format_size(error, view));
  }
  if (view == View::kPeak) {
    text += table.processes.size() > 1
                ? " (sum of peaks)"
                : fmt::format(" at {}", format_duration(table.processes.front()->peak_ns()));
  }
  return text;
}

void write_totals(const Table& table, Page& page) {
  std::vector<std::string> cells;
  std::array<size_t, 2> widths{};
  for (const ViewInfo& view : kViews) {
    size_t& widest = widths.at(cells.size() % 2);
    widest = std::max(widest, cells.emplace_back(total_text(table, view.view)).size());
  }
  const bool paired = kLabelColumns + widths[0] + 3 + widths[1] <= page.columns();
  for (size_t i = 0; i < cells.size(); i += paired ? 2 : 1) {
    std::string text = cells[i];
    if (paired && i + 1 < cells.size()) {
      text = fmt::format("{:<{}}   {}", text, widths[0], cells[i + 1]);
    }
    field(page, i == 0 ? "Totals" : "", text);
  }
}

}  // namespace

void write_overview(const Table& table, const Coverage& coverage, bool whole, Page& page) {
  write_warnings(table, whole, page);
  write_target(table, whole, page);
  write_processes(table, whole, page);
  write_source(table, page);
  write_window(table, coverage, page);
  write_coverage(table, coverage, page);
  write_totals(table, page);
}

}  // namespace alloctrace::report

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "report/formats.h"
#include "report/function_names.h"
#include "report/postmortem/postmortem.h"
#include "report/table/breakdowns.h"
#include "report/text/sections.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

using proto::Process;
using proto::Refusal;

constexpr size_t kScreenLines = 40;
constexpr size_t kFewestColumns = 60;
constexpr size_t kScreenRefusals = 4;
constexpr size_t kScreenModules = 3;

bool has_losses(const Table& table) { return lost_events(table.recording, table.processes) > 0; }

std::string_view live_meaning(const Table& table) {
  if (table.age_ns) return "as it last stood; it may have changed since";
  if (has_losses(table)) return "not seen to be freed; some frees may be among the lost events";
  const bool running = std::ranges::any_of(
      table.processes, [](const Process* p) { return p->fate() == Process::FATE_RUNNING; });
  if (running) return "allocated in the window and not yet freed";
  const bool killed = std::ranges::any_of(
      table.processes, [](const Process* p) { return p->fate() == Process::FATE_KILLED; });
  return killed ? "still held at the end" : "not freed at exit";
}

std::string title_of(const Table& table) {
  switch (table.view) {
    case View::kLive: return fmt::format("Live heap ({})", live_meaning(table));
    case View::kPeak: return "Peak heap (live when the heap was largest)";
    case View::kAllocated: return "Allocated (freed or not)";
    case View::kTemporary: return "Temporary (freed before the thread's next allocation)";
    case View::kSpacetime: return "Spacetime (multiplied by the seconds held)";
    case View::kMapped: return "Mapped (address space from mmap, mremap and brk)";
    case View::kFailed: return "Failed (requests that were refused)";
    case View::kResident: return "Resident (anonymous memory in RAM, by who first touched it)";
    case View::kGrowth: return "Growth (the change in resident memory)";
    case View::kLost: return "Lost (no pointer leads to it)";
    case View::kPinned: return "Pinned (unused memory in mostly empty pages, by who keeps them)";
  }
  return {};
}

std::string_view why_empty(const Table& table) {
  if (!table.left_out.empty()) return "No stack passes the filters.";
  if (table.view == View::kFailed) return "No request was refused.";
  if (table.view == View::kResident)
    return "No sampled page that was touched in the window is in RAM.";
  if (table.view == View::kGrowth) return "No stack has been seen to grow or shrink yet.";
  if (table.view == View::kLost) return "No block is definitely or indirectly lost.";
  if (table.view == View::kPinned) return "No live block is known to keep a mostly empty page.";
  if (info(table.view).of_heap && !has_view(table.recording, table.processes, table.view)) {
    return "The agent has had no probes on the allocator.";
  }
  if (table.view == View::kMapped) return "No mapping that was made in the window is still held.";
  const bool sampled = heap_sample_bytes(table.recording, table.processes) > 0;
  if (is_empty(table.processes, View::kAllocated)) {
    return sampled ? "No heap allocation was sampled in the window."
                   : "No heap allocation was seen in the window.";
  }
  if (table.view == View::kTemporary) return "No block was seen to be freed that soon.";
  if (table.view != View::kLive) return "No block was seen to be held.";
  return sampled ? "Every sampled block was freed, or went with an exec."
                 : "Every block allocated in the window was freed, or went with an exec.";
}

void write_empty(const Table& table, Page& page) {
  std::string text(why_empty(table));
  std::vector<std::string> others;
  for (const View view :
       {View::kPeak, View::kAllocated, View::kResident, View::kMapped, View::kFailed}) {
    if (others.size() < 2 && view != table.view && !is_empty(table.processes, view)) {
      others.push_back(fmt::format("--view {}", info(view).name));
    }
  }
  if (!others.empty()) {
    text += fmt::format(" Try {}.", fmt::join(others, " or "));
  } else if (table.recording.origin() == proto::Recording::ORIGIN_CAPTURE) {
    text += " Capture for longer, or while the process is busy.";
  }
  page.paragraph("", title_of(table) + ": nothing.");
  page.paragraph("", text);
}

std::string refusal_text(const Table& table, const Process& process, const Refusal& refusal,
                         size_t columns) {
  const DisplayStack stack = table.stacks.ungrouped_stack(refusal.stack());
  const WindowClock clock(table.recording, table.processes);
  std::string call(mapping_call_word(refusal.call()));
  if (call.empty()) call = shorten_function(stack.entry_point, columns / 4);
  std::string text = fmt::format(
      "at {}: {} of {}", format_duration(clock(refusal.time_ns())),
      call.empty() ? "allocation" : call,
      refusal.bytes() == UINT64_MAX ? "an impossible size" : format_bytes(refusal.bytes()));
  if (refusal.error_number() != 0) {
    const std::string_view name = errno_name(refusal.error_number());
    text += name.empty() ? fmt::format(", errno {}", refusal.error_number())
                         : fmt::format(", {}", name);
  }
  if (!stack.frames.empty()) {
    text += ", from " + shorten_function(table.stacks.frame(stack.frames[0]).name, columns / 3);
  }
  if (table.processes.size() > 1) text += fmt::format(", PID {}", process.pid());
  return text;
}

void write_refusals(const Table& table, bool whole, Page& page) {
  std::vector<std::pair<const Process*, const Refusal*>> refusals;
  for (const Process* process : table.processes) {
    for (const Refusal& refusal : process->refusals()) refusals.emplace_back(process, &refusal);
  }
  if (refusals.empty()) return;
  std::stable_sort(refusals.begin(), refusals.end(), [](const auto& a, const auto& b) {
    return a.second->time_ns() < b.second->time_ns();
  });
  page.line();
  page.line("Latest refusals");
  const size_t count = whole ? refusals.size() : std::min(refusals.size(), kScreenRefusals);
  for (size_t i = refusals.size() - count; i < refusals.size(); ++i) {
    page.paragraph("  ",
                   refusal_text(table, *refusals[i].first, *refusals[i].second, page.columns()));
  }
}

void write_unnamed_modules(const Coverage& coverage, bool whole, Page& page) {
  std::vector<UnnamedModule> modules = coverage.unnamed_modules;
  std::erase_if(modules, [](const UnnamedModule& module) { return !module.matters; });
  if (modules.empty()) return;
  const size_t count = whole ? modules.size() : std::min(modules.size(), kScreenModules);
  page.line();
  page.line(count == modules.size()
                ? "Unnamed frames"
                : fmt::format("Unnamed frames, in {} of {} modules", count, modules.size()));
  std::vector<std::string> remedies;
  bool has_build_id = false;
  for (size_t i = 0; i < count; ++i) {
    const proto::Module& module = *modules[i].module;
    has_build_id |= !module.build_id().empty();
    page.paragraph(
        "  ", fmt::format("{}{}: {}", whole ? module.path() : base_name(module.path()),
                          module.build_id().empty() ? "" : " (build ID " + module.build_id() + ")",
                          explain(modules[i])));
    std::string remedy = advise(modules[i]);
    if (!remedy.empty() && std::ranges::count(remedies, remedy) == 0) {
      remedies.push_back(std::move(remedy));
    }
  }
  if (has_build_id) {
    remedies.push_back(
        fmt::format("{}pass --debuginfod URL, or run `alloctrace symbolize FILE --debug-dir DIR -o "
                    "OUT`",
                    remedies.empty() ? "" : "or "));
  }
  if (remedies.empty()) return;
  page.paragraph("  For more names: ", fmt::format("{}", fmt::join(remedies, "; ")));
}

// For a reader who did not choose the view.
void write_view_advice(const Table& table, Page& page) {
  constexpr Sum kFarAbove = 4;
  if (table.recording.origin() == proto::Recording::ORIGIN_AGENT ||
      table.recording.has_postmortem()) {
    std::vector<std::string_view> others;
    for (const ViewInfo& other : kViews) {
      if (other.view != table.view && !is_empty(table.processes, other.view)) {
        others.push_back(other.name);
      }
    }
    if (others.empty()) return;
    page.paragraph("", fmt::format("This is the {} view. --view also offers {}.",
                                   info(table.view).name, fmt::join(others, ", ")));
  } else if (!info(table.view).of_heap) {
    page.paragraph("", fmt::format("No heap allocation was seen, so this is the {} view.",
                                   info(table.view).name));
  } else if (table.view == View::kLive && !table.rows.empty() && !table.compares()) {
    const Sum peak = total_of(table.processes, View::kPeak).bytes;
    if (peak <= kFarAbove * (table.figures.bytes + table.left_out.bytes)) return;
    page.paragraph("", fmt::format("Most of the heap was freed. --view peak shows who held {} at "
                                   "its largest.",
                                   format_size(peak, View::kPeak)));
  }
}

void write_rows(const Table& table, const Options& options, size_t closing_lines, Page& page) {
  std::string summary = counted(table.row_count, row_noun(table));
  if (table.compares()) {
    const bool changed = table.rows.front().change() != 0 || table.rows.back().change() != 0;
    summary = fmt::format(
        "{}{}, from {}",
        changed ? format_change(table.change() * static_cast<Change>(table.scale.step), table.view,
                                table.unit)
                : "no change",
        table.base ? " against the base" : "", format_sides(table, table.base_total, table.total));
  } else if (table.stacks.has_filters()) {
    summary += " with " + format_figures(table.figures, table.view, table.unit);
  }
  page.paragraph("", fmt::format("{}: {}{}", title_of(table), summary, format_age(table.age_ns)));
  if (options.top) return write_whole_rows(table, *options.top, page);
  const size_t used = page.line_count() + closing_lines;
  write_abridged_rows(table, kScreenLines - std::min(used, kScreenLines), page);
}

std::string nothing_lost_text(const Table& table) {
  const LeakBreakdown breakdown = leaks_of(table.processes);
  const auto figures = [&](size_t index) {
    return format_figures(breakdown.at(index), View::kLive, Unit::kBytes);
  };
  if (!breakdown[kPossiblyLost].empty()) {
    return fmt::format("Nothing is definitely lost, but only interior pointers lead to {}.",
                       figures(kPossiblyLost));
  }
  if (!breakdown[kSuppressed].empty()) return "Nothing is lost, apart from what was suppressed.";
  if (breakdown[kReachable].empty()) return "Nothing is lost: every block was freed.";
  return fmt::format("Nothing is lost: the heap, {}, is all still reachable. Its owners follow.",
                     figures(kReachable));
}

}  // namespace

size_t text_rows(const Options& options) { return std::max(options.top.value_or(0), kScreenLines); }

Result<std::string> write_text(const Table& table, const Options& options) {
  const bool whole = options.top.has_value();
  if (whole && !names_fit(table, *options.top)) return report_too_large();
  const Coverage coverage = coverage_of(table);
  Page page(std::max(options.columns, kFewestColumns));
  Page closing(page.columns());
  if (table.view == View::kFailed) write_refusals(table, whole, closing);
  write_unnamed_modules(coverage, whole, closing);

  if (options.overview_last) closing.line();
  write_overview(table, coverage, whole, options.overview_last ? closing : page);
  if (!options.overview_last) page.line();
  if (!options.view) write_view_advice(table, page);
  if (!table.rows.empty()) {
    write_rows(table, options, closing.line_count(), page);
  } else if (table.view == View::kLost && table.left_out.empty()) {
    page.paragraph("", nothing_lost_text(table));
    const auto live = build_table(table.recording, table.stacks, table.processes, View::kLive,
                                  table.unit, nullptr, text_rows(options));
    if (!live) return fail(live.error());
    write_unnamed_modules(coverage_of(*live), whole, closing);
    if (!live->rows.empty()) write_rows(*live, options, closing.line_count(), page);
  } else {
    write_empty(table, page);
  }
  if (page.text().size() > kMaxReportBytes) return report_too_large();
  Page opening(page.columns());
  write_postmortem(table.recording, table.stacks, whole, opening);
  return opening.text() + page.text() + closing.text();
}

}  // namespace alloctrace::report

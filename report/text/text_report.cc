#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "base/text.h"
#include "base/units.h"
#include "report/finding/finding.h"
#include "report/formats.h"
#include "report/function_names.h"
#include "report/postmortem/postmortem.h"
#include "report/text/sections.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

using proto::Process;
using proto::Refusal;

constexpr size_t kScreenLines = 40;
constexpr size_t kScreenWarnings = 6;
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
    case View::kErrors: break;
  }
  return {};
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

// Every kind is shown at least once.
void write_warnings(std::span<const Warning> warnings, bool whole, Page& page) {
  std::set<std::string_view> kinds;
  size_t shown = 0;
  for (const Warning& warning : warnings) {
    if (!kinds.insert(warning.kind).second && !whole && shown >= kScreenWarnings) continue;
    page.paragraph("Warning: ", warning.message);
    ++shown;
  }
  if (shown < warnings.size()) {
    page.paragraph("Warning: ",
                   fmt::format("{} more like these; --top N shows all.", warnings.size() - shown));
  }
}

// Only the gravest warning goes before the finding, which has to be on the first screen.
void write_opening(const Table& table, std::span<const Warning> warnings, bool whole, Page& page) {
  if (table.recording.has_postmortem()) page.paragraph("", cause_sentence(table.recording));
  const size_t before = !warnings.empty() && warnings[0].leaves_figures_in_doubt() ? 1 : 0;
  write_warnings(warnings.first(before), whole, page);
  for (const std::string& paragraph : finding_of(table)) page.paragraph("", paragraph);
  write_warnings(warnings.subspan(before), whole, page);
}

void write_other_views(const Table& table, const Options& options, Page& page) {
  std::vector<std::string_view> others;
  for (const ViewInfo& other : kViews) {
    if (other.view != table.view && has_view(table.recording, table.processes, other.view) &&
        !is_empty(table.processes, other.view)) {
      others.push_back(other.name);
    }
  }
  std::vector<std::string> flags;
  if (!options.details) flags.emplace_back("--details");
  if (!others.empty()) flags.push_back(fmt::format("--view {}", fmt::join(others, "|")));
  if (flags.empty()) return;
  page.line();
  page.paragraph("", fmt::format("More: alloctrace report {}", fmt::join(flags, ", ")));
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
  page.line();
  page.paragraph("", fmt::format("{}: {}{}", title_of(table), summary, format_age(table.age_ns)));
  if (options.top) return write_whole_rows(table, *options.top, page);
  const size_t used = page.line_count() + closing_lines;
  write_abridged_rows(table, kScreenLines - std::min(used, kScreenLines), page);
}

}  // namespace

size_t text_rows(const Options& options) {
  return std::max({options.top.value_or(0), kScreenLines, kFindingRows});
}

Result<std::string> write_text(const Table& table, const Options& options) {
  const bool whole = options.top.has_value();
  if (whole && !names_fit(table, *options.top)) return report_too_large();
  const Coverage coverage = coverage_of(table);
  std::vector<Warning> of_figures;
  std::vector<Warning> of_names;
  std::string filtered;
  for (Warning& warning : find_warnings(table)) {
    if (warning.is_of_filters()) {
      filtered = warning.message;
    } else if (options.details || warning.affects(table)) {
      (warning.is_of_names() ? of_names : of_figures).push_back(std::move(warning));
    }
  }

  Page page(std::max(options.columns, Page::kFewestColumns));
  write_opening(table, of_figures, whole, page);
  write_postmortem(table.recording, table.stacks, options, page);

  Page closing(page.columns());
  if (table.view == View::kFailed) write_refusals(table, whole, closing);
  write_unnamed_modules(coverage, whole, closing);
  std::optional<Table> owners;  // of the heap, when none of it is lost
  if (table.rows.empty() && table.view == View::kLost && table.left_out.empty()) {
    auto live = build_table(table.recording, table.stacks, table.processes, View::kLive, table.unit,
                            nullptr, text_rows(options));
    if (!live) return fail(live.error());
    write_unnamed_modules(coverage_of(owners.emplace(std::move(*live))), whole, closing);
  }
  if (!of_names.empty()) closing.line();
  write_warnings(of_names, whole, closing);

  Page& header = options.overview_last ? closing : page;
  header.line();
  write_overview(table, coverage, options, header);
  if (!filtered.empty()) header.field("Filters", filtered);
  if (!options.view) write_other_views(table, options, closing);

  const Table& shown = owners ? *owners : table;
  if (!shown.rows.empty()) write_rows(shown, options, closing.line_count(), page);
  if (page.text().size() > kMaxReportBytes) return report_too_large();
  return page.text() + closing.text();
}

}  // namespace alloctrace::report

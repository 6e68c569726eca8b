// The lines of a text report on RSS, fragmentation, growth and leak classes.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/units.h"
#include "report/function_names.h"
#include "report/table/breakdowns.h"
#include "report/table/outside_heap.h"
#include "report/text/sections.h"

namespace alloctrace::report {
namespace {

using proto::Process;

constexpr size_t kScreenBreakdowns = 5;
constexpr size_t kScreenRising = 3;
constexpr size_t kScreenOutside = 3;

std::string size_text(Sum bytes) { return format_size(bytes, View::kResident); }

std::string rss_text(const Process& process, const MemoryBreakdown& breakdown) {
  std::string explained =
      size_text(breakdown.explained.bytes) + " explained" + format_error(breakdown.explained);
  if (!breakdown.rss) return "unknown; " + explained;
  std::string text =
      fmt::format("{}: {}, {} file-backed, {} unexplained", size_text(breakdown.rss->total),
                  explained, size_text(breakdown.rss->file), size_text(breakdown.rss->unexplained));
  if (process.end_swap_bytes() > 0) {
    text += fmt::format("; {} more is in swap", size_text(process.end_swap_bytes()));
  }
  return text;
}

std::string heap_text(const Process& process, const MemoryBreakdown& breakdown) {
  if (!breakdown.live) return "no figures" + because(process.heap_window().reason());
  const std::string live = size_text(*breakdown.live);
  if (!breakdown.gap) {
    return fmt::format("{} was live {} before the end; nothing is known since", live,
                       format_duration(heap_age_ns(process).value_or(0)));
  }
  const std::string both =
      fmt::format("{} live, {} resident", live, size_text(breakdown.explained.bytes));
  if (*breakdown.gap <= 0) return both + ": no gap";
  return fmt::format("{}: a gap of {} (free chunks{} or other memory)", both,
                     size_text(magnitude(*breakdown.gap)),
                     heap_began_late(process) ? ", older blocks" : "");
}

std::string_view advice_on(size_t part, const Table& table) {
  switch (part) {
    case RssParts::kPinned: return table.view == View::kPinned ? "" : "; see --view pinned";
    case RssParts::kAllocator: return "; an exact capture tells them apart";
    case RssParts::kUnknown:
      return lacks_bpf(table.recording)
                 ? ": free memory, stacks or other mappings; run as root to tell"
                 : "";
    default: return "";
  }
}

// Largest first.
void write_rss_parts(const Table& table, const Process& process, const RssParts& split,
                     Page& page) {
  constexpr size_t kSizeColumns = 10;
  std::string heading = fmt::format("{} at the end, with a live heap of {}; ~ marks an estimate",
                                    size_text(split.rss), size_text(split.live_heap));
  if (process.end_swap_bytes() > 0)
    heading += fmt::format("; {} more is in swap", size_text(process.end_swap_bytes()));
  page.field("RSS", heading);
  std::array<size_t, RssParts::kCount> order{};
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t part) { return split.parts.at(part); });
  for (const size_t part : order) {
    const Sum bytes = split.parts.at(part).value_or(0);
    if (bytes == 0) break;
    const RssPartInfo& about = kRssParts.at(part);
    page.paragraph(fmt::format("{:>{}}  ", (about.is_estimate ? "~" : "") + size_text(bytes),
                               Page::kLabelColumns + kSizeColumns),
                   fmt::format("{}{}", about.name, advice_on(part, table)));
  }
}

void write_breakdown(const Table& table, const Process& process, Page& page) {
  const MemoryBreakdown breakdown = breakdown_of(table.recording, process);
  if (const std::optional<RssParts> split = rss_parts_of(process)) {
    write_rss_parts(table, process, *split, page);
  } else if (has_view(table.recording, table.processes, View::kResident)) {
    page.field("RSS", rss_text(process, breakdown));
    if (breakdown.live || process.has_heap_window())
      page.field("Heap", heap_text(process, breakdown));
  }
  if (!has_view(table.recording, table.processes, View::kResident)) return;
  page.field("Reserved", fmt::format("{} of address space, mapped in the window, resident or not",
                                     size_text(breakdown.reserved)));
}

std::vector<std::string> breakdown_cells(const Process& process, const MemoryBreakdown& breakdown) {
  constexpr size_t kNameColumns = 15;
  const auto of_rss = [&](Sum MemoryBreakdown::Rss::*part) {
    return breakdown.rss ? size_text((*breakdown.rss).*part) : "-";
  };
  std::string live = breakdown.live ? size_text(*breakdown.live) : "-";
  if (const auto age = heap_age_ns(process)) live += format_age(age);
  return {shorten(process.name(), kNameColumns),
          std::to_string(process.pid()),
          of_rss(&MemoryBreakdown::Rss::total),
          size_text(breakdown.explained.bytes),
          of_rss(&MemoryBreakdown::Rss::file),
          of_rss(&MemoryBreakdown::Rss::unexplained),
          live,
          size_text(breakdown.reserved)};
}

void write_breakdown_table(const Table& table, const Processes& processes, bool whole, Page& page) {
  std::vector<std::pair<const Process*, MemoryBreakdown>> breakdowns;
  breakdowns.reserve(processes.size());
  for (const Process* process : processes) {
    breakdowns.emplace_back(process, breakdown_of(table.recording, *process));
  }
  const auto size = [](const MemoryBreakdown& breakdown) {
    return breakdown.rss ? breakdown.rss->total : breakdown.explained.bytes;
  };
  std::stable_sort(breakdowns.begin(), breakdowns.end(),
                   [&](const auto& a, const auto& b) { return size(a.second) > size(b.second); });
  const size_t count = whole ? breakdowns.size() : std::min(breakdowns.size(), kScreenBreakdowns);

  std::vector<std::vector<std::string>> lines{{"PROCESS", "PID", "RSS", "EXPLAINED", "FILE-BACKED",
                                               "UNEXPLAINED", "LIVE HEAP", "RESERVED"}};
  for (size_t i = 0; i < count; ++i) {
    lines.push_back(breakdown_cells(*breakdowns[i].first, breakdowns[i].second));
  }
  std::vector<size_t> widths(lines.front().size());
  for (const auto& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], width(cells[i]));
  }
  page.line();
  for (const auto& cells : lines) {
    std::string text = cells[0] + std::string(widths[0] - width(cells[0]), ' ');
    for (size_t i = 1; i < cells.size(); ++i) text += fmt::format("  {:>{}}", cells[i], widths[i]);
    page.line(text);
  }
  if (count < breakdowns.size()) {
    page.line(fmt::format("... {}; --top N lists all",
                          counted(breakdowns.size() - count, "smaller process")));
  }
}

void write_rising_process(const Table& table, const Process& process, size_t stacks, Page& page) {
  const proto::Growth& growth = process.growth();
  page.field(
      "Rising",
      fmt::format("{}: {}/s, {} in the last {}{}", describe(process),
                  format_change(growth.bytes_per_second(), View::kGrowth, Unit::kBytes),
                  format_change(grown_bytes({&process}), View::kGrowth, Unit::kBytes),
                  format_duration(process.end_ns() - std::min(process.end_ns(), growth.since_ns())),
                  stacks > 0 ? "; see --view growth" : ""));
  if (stacks == 0) return;
  const auto grown =
      build_table(table.recording, table.stacks, {&process}, View::kGrowth, Unit::kBytes);
  if (!grown) return;  // too large a table, as --view growth will say
  for (size_t rank = 0; rank < std::min(stacks, grown->rows.size()); ++rank) {
    const Row& row = grown->rows[rank];
    if (row.change() <= 0) break;
    const std::string change = format_change(row.change(), View::kGrowth, Unit::kBytes) + "  ";
    page.field("", change + one_line_stack(*grown, row,
                                           page.columns() - Page::kLabelColumns - change.size()));
  }
}

}  // namespace

void write_memory_breakdowns(const Table& table, bool whole, Page& page) {
  Processes holders = table.processes;
  std::erase_if(holders, [](const Process* p) { return p->fate() == Process::FATE_REPLACED; });
  if (holders.size() == 1) return write_breakdown(table, *holders.front(), page);
  // The many short-lived processes of a build would only push its stacks off the screen.
  const bool wanted = whole || table.view == View::kResident ||
                      table.recording.origin() == proto::Recording::ORIGIN_AGENT;
  if (wanted && !holders.empty() && has_view(table.recording, table.processes, View::kResident))
    write_breakdown_table(table, holders, whole, page);
  if (!wanted && table.view != View::kPinned) return;
  std::optional<RssParts> widest;
  const Process* owner = nullptr;
  for (const Process* process : holders) {
    const std::optional<RssParts> split = rss_parts_of(*process);
    if (!split || (widest && widest->gap() >= split->gap())) continue;
    widest = split;
    owner = process;
  }
  if (!widest) return;
  page.line();
  page.paragraph(
      "", fmt::format("Of these, {} has the most RSS beyond its heap; --pid PID shows another.",
                      describe(*owner)));
  write_rss_parts(table, *owner, *widest, page);
}

void write_outside_heap(const Table& table, bool whole, Page& page) {
  const std::vector<OutsidePart> parts = find_outside_heap(table.processes);
  const size_t count = whole ? parts.size() : std::min(parts.size(), kScreenOutside);
  for (size_t i = 0; i < count; ++i) {
    const OutsidePart& part = parts[i];
    page.field(
        i == 0 ? "Not heap" : "",
        fmt::format("{}{}{}: {}", size_text(part.bytes),
                    part.process->fate() == Process::FATE_RUNNING ? "" : " at its peak",
                    table.processes.size() > 1 ? " in " + describe(*part.process) : "", part.what));
  }
}

void write_rising(const Table& table, bool whole, Page& page) {
  Processes rising = table.processes;
  std::erase_if(rising, [](const Process* process) { return !process->growth().rising(); });
  std::stable_sort(rising.begin(), rising.end(), [](const Process* a, const Process* b) {
    return a->growth().bytes_per_second() > b->growth().bytes_per_second();
  });
  const size_t count = whole ? rising.size() : std::min(rising.size(), kScreenRising);
  size_t stacks = whole || rising.size() == 1 ? kScreenRising : 1;
  if (table.view == View::kGrowth) stacks = 0;
  for (size_t i = 0; i < count; ++i) write_rising_process(table, *rising[i], stacks, page);
  if (count < rising.size()) {
    page.field("Rising", counted(rising.size() - count, "more process") + "; --top N lists all");
  }
}

void write_leak_summary(const Table& table, Page& page) {
  if (!has_view(table.recording, table.processes, View::kLost)) return;
  const LeakBreakdown breakdown = leaks_of(table.processes);
  for (size_t i = 0; i < breakdown.size(); ++i) {
    page.field(i == 0 ? "Leaks" : "", fmt::format("{:>15}: {} in {}", kLeakClasses.at(i).name,
                                                  counted(breakdown.at(i).bytes, "byte"),
                                                  counted(breakdown.at(i).count, "block")));
  }
}

}  // namespace alloctrace::report

// The totals of the views, in the header of a text report.
#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "report/finding/empty_view.h"
#include "report/table/breakdowns.h"
#include "report/text/sections.h"

namespace alloctrace::report {
namespace {

std::string nothing_text(const Table& table, View view) {
  if (const auto bound = bound_without_samples(table.recording, table.processes, view))
    return "less than " + format_size(*bound, view);
  if (!info(view).of_heap) return "none";
  if (!follows_a_heap(table.processes)) return "unknown";
  return std::ranges::any_of(table.processes, &proto::Process::has_sampler) ? "no sample" : "none";
}

std::string total_text(const Table& table, View view, Figures total) {
  if (view == View::kResident) total.variance = resident_variance(table.recording, total.bytes);
  const std::string age = format_age(age_ns(table.processes, view));
  std::string text = fmt::format("{:<10}", info(view).name);
  if (view == View::kGrowth)
    return text + format_change(grown_bytes(table.processes), view, Unit::kBytes);
  if (total.empty()) return text + nothing_text(table, view) + age;
  if (view == View::kSpacetime) {
    // When its rows are shown, the total is theirs, rounding included.
    const bool shown = view == table.view && table.unit == Unit::kBytes && table.left_out.empty();
    return text + format_size(shown ? table.total * table.scale.step : total.bytes, view) + age;
  }
  text += format_figures(total, view, Unit::kBytes) + format_error(total) + age;
  if (view == View::kPeak) {
    const WindowClock clock(table.recording, table.processes);
    text += " at " + format_duration(clock(find_heap_peak(table.processes).time_ns));
  }
  return text;
}

std::optional<Sum> rss_at_end(const Table& table) {
  if (end_at_different_times(table.processes)) return {};
  std::optional<Sum> sum;
  for (const proto::Process* process : table.processes) {
    if (process->fate() == proto::Process::FATE_REPLACED) continue;
    if (process->has_end_anonymous_bytes() && process->has_end_file_bytes()) {
      sum = sum.value_or(0) + process->end_anonymous_bytes() + process->end_file_bytes();
    } else if (const std::optional<RssParts> polled = rss_parts_of(*process)) {
      sum = sum.value_or(0) + polled->rss;
    } else {
      return {};
    }
  }
  return sum;
}

}  // namespace

void write_main_totals(const Table& table, Page& page) {
  std::vector<std::string> parts;
  if (follows_a_heap(table.processes)) {
    for (const View view : {View::kLive, View::kPeak, View::kAllocated}) {
      const Figures total = unfiltered_total(table, view);
      const bool sums_ends = view == View::kLive && end_at_different_times(table.processes);
      parts.push_back(
          fmt::format("{} {}", sums_ends ? "live at their ends" : info(view).name,
                      total.empty() ? nothing_text(table, view) : format_size(total.bytes, view)));
    }
    const bool lacks_older = std::ranges::any_of(table.processes, [](const proto::Process* one) {
      return one->predates_window() || heap_began_late(*one);
    });
    if (lacks_older) parts.front().insert(0, "of new blocks: ");
    parts.back() += format_age(age_ns(table.processes, View::kLive));
  } else {
    parts.emplace_back("heap unknown");
  }
  if (const auto rss = rss_at_end(table))
    parts.push_back("RSS " + format_size(*rss, View::kResident));
  if (const Sum refused = total_of(table.processes, View::kFailed).count; refused > 0)
    parts.push_back(counted(refused, "request") + " refused");
  page.field("Totals", fmt::format("{}", fmt::join(parts, ", ")));
}

void write_totals(const Table& table, Page& page) {
  const Totals totals = totals_of(table.processes);
  std::vector<std::string> cells;
  std::array<size_t, 2> widths{};
  for (const ViewInfo& view : kViews) {
    if (view.view == View::kLost || !has_view(table.recording, table.processes, view.view))
      continue;
    size_t& widest = widths.at(cells.size() % 2);
    widest = std::max(
        widest,
        cells.emplace_back(total_text(table, view.view, totals.at(static_cast<size_t>(view.view))))
            .size());
  }
  const bool paired = Page::kLabelColumns + widths[0] + 3 + widths[1] <= page.columns();
  for (size_t i = 0; i < cells.size(); i += paired ? 2 : 1) {
    std::string text = cells[i];
    if (paired && i + 1 < cells.size()) {
      text = fmt::format("{:<{}}   {}", text, widths[0], cells[i + 1]);
    }
    page.field(i == 0 ? "Totals" : "", text);
  }
}

}  // namespace alloctrace::report

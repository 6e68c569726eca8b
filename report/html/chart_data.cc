// The timeline of the page.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "report/html/page_data.h"
#include "report/phrases.h"
#include "report/table/timeline_chart.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

constexpr size_t kPageBands = 10;  // page.css has a colour for each
constexpr size_t kPagePoints = 512;
constexpr size_t kPageMarks = 64;

// Each with its time.
using Marks = std::vector<std::pair<uint64_t, Json>>;

Json latest_marks(Marks marks) {
  std::ranges::stable_sort(marks, {}, &Marks::value_type::first);
  if (marks.size() > kPageMarks) marks.erase(marks.begin(), marks.end() - kPageMarks);
  return Json::array(marks, [](const auto& mark) {
    return Json(mark.second).add({{"time_ns", mark.first}});
  });
}

void add_marks(const Processes& processes, const WindowClock& clock, Json& data) {
  const bool several = has_several_pids(processes);
  Marks refusals;
  Marks deaths;
  for (const proto::Process* process : processes) {
    for (const proto::Refusal& refusal : process->refusals()) {
      refusals.emplace_back(clock(refusal.time_ns()), Json::object({{"bytes", refusal.bytes()}}));
    }
    const auto death = death_of(*process);
    // Among many processes, a failing status is an everyday answer, as from grep.
    if (!death || (several && process->signal() == 0 && process->refusals().empty())) continue;
    deaths.emplace_back(
        clock(process->end_ns()),
        Json::object({{"text", several ? describe(*process) + " " + *death : *death}}));
  }
  data.add({{"refusals", latest_marks(std::move(refusals))},
            {"deaths", latest_marks(std::move(deaths))}});
}

// The mark has the figures of the peak view, so that the two cannot disagree.
Json peak_data(const Table& peak, const WindowClock& clock, std::span<const Row> bands) {
  const auto label = [&](uint32_t frame) { return peak.stacks.frame(frame).label; };
  Sum other = peak.total;
  Json held = Json::array(bands, [&](const Row& band) {
    const auto found = std::ranges::find_if(peak.rows, [&](const Row& row) {
      return row.stack.truncated == band.stack.truncated &&
             std::ranges::equal(row.stack.frames, band.stack.frames, {}, label, label);
    });
    const Sum bytes = found == peak.rows.end() ? 0 : found->value;
    other -= bytes;
    return bytes;
  });
  held.push(other);
  return Json::object({{"time_ns", clock(peak.peak->time_ns)},
                       {"bytes", peak.total},
                       {"bands", held},
                       {"text", peak.left_out.empty() ? "peak" : "at the heap's peak"}});
}

}  // namespace

std::optional<std::string> death_of(const proto::Process& process) {
  if (process.fate() == proto::Process::FATE_KILLED) {
    return "killed by " + signal_word(process.signal());
  }
  if (process.fate() != proto::Process::FATE_EXITED || process.exit_code() == 0) return {};
  return fmt::format("exited with status {}", process.exit_code());
}

// The scripts read numbers as doubles. Areas need 128 bits, so they are text.
Json chart_data(const Table& spacetime, const Table& peak, StackTree& tree) {
  const Chart chart = build_chart(spacetime, kPageBands, kPagePoints);
  const WindowClock clock(spacetime.recording, spacetime.processes);
  std::set<size_t> drawn;  // rows
  for (size_t band = 0; band < chart.band_count; ++band) drawn.insert(band);
  const auto slice_data = [&](const Chart::Slice& slice) {
    drawn.insert(slice.row);
    return Json::array({tree.add(spacetime.rows[slice.row]), decimal(slice.area)});
  };
  const auto point_data = [&](const Chart::Point& point) {
    return Json::object(
        {{"start_ns", clock(point.start_ns)},
         {"end_ns", clock(point.end_ns)},
         {"area", decimal(point.area)},
         {"bands", Json::array(point.bands, [](Sum area) { return decimal(area); })},
         {"others", Json::array(point.others, slice_data)},
         {"max", point.max_live_bytes},
         {"resident", point.resident_bytes},
         {"mapped", point.mapped_bytes}});
  };
  Json anonymous = Json::array();
  if (spacetime.processes.size() == 1) {
    for (const auto& at : spacetime.processes[0]->growth().recent()) {
      anonymous.push(Json::array({clock(at.time_ns()), at.anonymous_bytes()}));
    }
  }
  const auto bands = std::span(spacetime.rows).first(chart.band_count);
  Json data =
      Json::object({{"other", tree.other()},
                    {"area", decimal(spacetime.figures.bytes)},
                    {"placed_area", decimal(chart.placed_area)},
                    {"has_maxima", chart.has_maxima},
                    {"balanced", chart.balanced},
                    {"bands", Json::array(bands, [&](const Row& row) { return tree.add(row); })},
                    {"points", Json::array(chart.points, point_data)},
                    {"anonymous", anonymous}});
  std::vector<const Row*> rows;
  rows.reserve(drawn.size());
  for (const size_t row : drawn) rows.push_back(&spacetime.rows[row]);
  data.add({{"rows", rows_data(spacetime, rows, tree)},
            {"warnings", Json::array(find_warnings(spacetime), &Warning::message)}});
  add_marks(spacetime.processes, clock, data);
  if (!peak.rows.empty()) data.add({{"peak", peak_data(peak, clock, bands)}});
  return data;
}

}  // namespace alloctrace::report

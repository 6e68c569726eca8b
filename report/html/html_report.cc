// The page's data. Its shape is private to the scripts in page/, which ship in the same file.
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "base/units.h"
#include "report/formats.h"
#include "report/function_names.h"
#include "report/html/page_template.h"
#include "report/html/stack_tree.h"
#include "report/json/writer.h"
#include "report/postmortem/postmortem.h"
#include "report/table/timeline_chart.h"
#include "report/text/sections.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

constexpr size_t kPageBands = 10;  // page.css has a colour for each
constexpr size_t kPagePoints = 512;
constexpr size_t kPageProcesses = 32;
constexpr size_t kPageMarks = 64;
constexpr size_t kShortNameColumns = 64;
constexpr size_t kOverviewColumns = 140;

Json table_data(const Table& table, StackTree& tree) {
  Json data = Json::object(
      {{"name", info(table.view).name},
       {"counted", info(table.view).counted},
       {"unit", table.unit == Unit::kBytes ? "bytes" : "count"},
       {"exponent", table.scale.exponent},
       {"total", table.total},
       {"stacks", Json::array(table.rows, [&](const Row& row) { return tree.add(row); })},
       {"values", Json::array(table.rows, &Row::value)}});
  if (table.age_ns) data.add({{"age_ns", table.age_ns}});
  if (table.compares()) {
    return data.add(
        {{"base_total", table.base_total}, {"bases", Json::array(table.rows, &Row::base_value)}});
  }
  const Unit other = table.unit == Unit::kBytes ? Unit::kCount : Unit::kBytes;
  const Scale scale = choose_scale(table, other);
  const auto other_value = [&](const Row& row) { return scale.apply(row.figures.in(other)); };
  return data.add(
      {{"others_exponent", scale.exponent}, {"others", Json::array(table.rows, other_value)}});
}

// Nothing for a process that is running, or that ended as it meant to.
std::optional<std::string> death_of(const proto::Process& process) {
  if (process.fate() == proto::Process::FATE_KILLED) {
    return "killed by " + signal_word(process.signal());
  }
  if (process.fate() != proto::Process::FATE_EXITED || process.exit_code() == 0) return {};
  return fmt::format("exited with status {}", process.exit_code());
}

// Each with its time.
using Marks = std::vector<std::pair<uint64_t, Json>>;

Json latest_marks(Marks marks) {
  std::ranges::stable_sort(marks, {}, &Marks::value_type::first);
  if (marks.size() > kPageMarks) marks.erase(marks.begin(), marks.end() - kPageMarks);
  return Json::array(marks, [](const auto& mark) {
    return Json(mark.second).add({{"time_ns", mark.first}});
  });
}

void add_marks(const Processes& processes, const Chart& chart, const WindowClock& clock,
               Json& data) {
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
  if (!chart.peak) return;
  const std::string owner = several ? describe(*chart.peak->process) : "the whole heap";
  data.add({{"peak", Json::object({{"time_ns", clock(chart.peak->time_ns)},
                                   {"bytes", chart.peak->bytes},
                                   {"text", chart.has_maxima ? "peak" : "peak of " + owner}})}});
}

// The scripts read numbers as doubles. Areas need 128 bits, so they are text.
Json chart_data(const Table& spacetime, StackTree& tree) {
  const Chart chart = build_chart(spacetime, kPageBands, kPagePoints);
  const WindowClock clock(spacetime.recording, spacetime.processes);
  const auto slice_data = [&](const Chart::Slice& slice) {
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
  add_marks(spacetime.processes, chart, clock, data);
  return data;
}

std::string window_of(const proto::Recording& recording, const Processes& processes) {
  const WindowClock clock(recording, processes);
  return fmt::format("{} from {}", format_duration(clock(recording.duration_ns())),
                     format_utc(recording.start_unix_ns() + clock.start_ns()));
}

Json heading_data(const Table& table, StackTree& tree) {
  if (table.processes.empty()) {
    return Json::object({{"name", ""},
                         {"title", "No process was recorded"},
                         {"command", ""},
                         {"facts", Json::array()},
                         {"regions", Json::array()}});
  }
  const proto::Process* dumped = last_image(table.processes, table.recording.postmortem().pid());
  const proto::Process& subject =
      dumped ? *dumped : *last_image(table.processes, table.processes[0]->pid());
  Json facts = Json::array();
  if (const auto death = death_of(subject)) facts.push(*death);
  if (!table.recording.host_name().empty()) facts.push(table.recording.host_name());
  facts.push(window_of(table.recording, table.processes));
  const uint64_t sample_bytes = heap_sample_bytes(table.recording, {&subject});
  if (subject.has_sampler()) facts.push("heap from the process's sampler");
  if (sample_bytes > 0 && (!subject.has_sampler() || subject.sampler().sample_bytes() > 0)) {
    facts.push(fmt::format("heap estimated from a sample per {}", format_bytes(sample_bytes)));
  }
  if (table.base)
    facts.push("compared with " + window_of(table.base->recording, table.base->processes));

  const auto region_data = [&](const proto::Region& region) {
    return Json::array({hex_json(region.start()), hex_json(region.end()),
                        region.has_stack() ? tree.add_recorded(region.stack()) : 0});
  };
  const bool several = has_several_pids(table.processes);
  return Json::object({{"name", several ? "all" : describe(subject)},
                       {"title", describe(subject) + (several ? " and other processes" : "")},
                       {"command", fmt::format("{}", fmt::join(subject.arguments(), " "))},
                       {"facts", facts},
                       {"regions", Json::array(subject.regions(), region_data)}});
}

// All that the page shows for the processes of `chosen`. Empty views are left out.
Result<Json> scope_data(const Table& chosen, StackTree& tree) {
  Json data = heading_data(chosen, tree);
  Page overview(kOverviewColumns);
  write_postmortem(chosen.recording, chosen.stacks, false, overview);
  write_overview(chosen, coverage_of(chosen), false, overview);

  const auto build = [&](View view, Unit unit, const Base* base) {
    return build_table(chosen.recording, chosen.stacks, chosen.processes, view, unit, base);
  };
  const auto spacetime = build(View::kSpacetime, Unit::kBytes, nullptr);
  if (!spacetime) return fail(spacetime.error());
  data.add({{"warnings", Json::array(find_warnings(chosen), &Warning::message)},
            {"overview", overview.text()},
            {"chart", chart_data(*spacetime, tree)}});

  Json tables = Json::array();
  for (const ViewInfo& view : kViews) {
    if (view.view == chosen.view) {
      tables.push(table_data(chosen, tree));
      continue;
    }
    if (!has_view(chosen.recording, chosen.processes, view.view)) continue;
    if (chosen.base && (view.view == View::kGrowth ||
                        !has_view(chosen.base->recording, chosen.base->processes, view.view))) {
      continue;
    }
    const auto table = build(view.view, chosen.unit, chosen.base);
    if (!table) return fail(table.error());
    if (!table->rows.empty()) tables.push(table_data(*table, tree));
  }
  return data.add({{"tables", std::move(tables)}});
}

// The process that a dump is about comes first, and then the largest.
std::vector<uint32_t> rank_pids(const Table& table) {
  std::map<uint32_t, Processes> by_pid;
  for (const proto::Process* process : table.processes) by_pid[process->pid()].push_back(process);
  std::map<uint32_t, std::pair<bool, Sum>> ranks;
  std::vector<uint32_t> pids;
  for (const auto& [pid, images] : by_pid) {
    ranks[pids.emplace_back(pid)] = {
        pid == table.recording.postmortem().pid(),
        std::max(total_of(images, View::kPeak).bytes, total_of(images, View::kResident).bytes)};
  }
  std::ranges::stable_sort(pids, std::greater(), [&](uint32_t pid) { return ranks[pid]; });
  return pids;
}

void add_tree(const StackTree& tree, Json& data) {
  Json strings = Json::array();
  size_t string_count = 0;
  const auto add_string = [&](std::string_view text) {
    strings.push(text);
    return string_count++;
  };
  absl::flat_hash_map<std::string_view, size_t> numbers;
  const auto intern = [&](std::string_view text) {
    const auto [entry, added] = numbers.try_emplace(text);
    if (added) entry->second = add_string(text);
    return entry->second;
  };
  absl::flat_hash_map<size_t, std::pair<size_t, bool>> abridged;  // by the number of a name
  Json frames = Json::array();
  for (size_t index = 0; index < tree.frames().size(); ++index) {
    const DisplayFrame& frame = tree.frames()[index];
    const size_t name = intern(frame.name);
    const auto [entry, added] = abridged.try_emplace(name, name, false);
    auto& [short_name, library] = entry->second;
    if (added) {
      library = is_standard_library(frame.name);
      const std::string text = shorten_function(without_signature(frame.name), kShortNameColumns);
      if (text != frame.name) short_name = add_string(text);
    }
    frames.push(Json::array({frame.label, name, short_name, intern(frame.file), frame.line,
                             intern(tree.module_of(index)), int{frame.inlined}, int{library}}));
  }
  // A parent is most often the node before, so the distance to it is short to write.
  uint32_t number = 0;
  const auto up = [&](const StackTree::Node& node) { return number++ - node.parent; };
  data.add(
      {{"strings", std::move(strings)},
       {"frames", std::move(frames)},
       {"nodes", Json::object({{"up", Json::array(tree.nodes(), up)},
                               {"frame", Json::array(tree.nodes(), &StackTree::Node::frame)}})}});
}

}  // namespace

Result<std::string> write_html(const Table& table) {
  StackTree tree(table.recording, table.stacks);
  const auto whole = scope_data(table, tree);
  if (!whole) return fail(whole.error());
  Json scopes = Json::array({*whole});

  // Nothing says which process of a base is which of these.
  std::vector<uint32_t> pids;
  if (!table.base && has_several_pids(table.processes)) pids = rank_pids(table);
  const size_t listed = std::min(pids.size(), kPageProcesses);
  for (const uint32_t pid : std::span(pids).first(listed)) {
    const Processes images =
        those_that(table.processes, [&](const auto& one) { return one.pid() == pid; });
    const auto scope = build_table(table.recording, table.stacks, images, table.view, table.unit)
                           .and_then([&](const Table& own) { return scope_data(own, tree); });
    if (!scope) return fail(scope.error());
    scopes.push(*scope);
  }
  Json data = Json::object(
      {{"producer", table.recording.producer()},
       {"view", info(table.view).name},
       {"postmortem", Json::array(postmortem_sentences(table.recording), std::identity())},
       {"unlisted_processes", pids.size() - listed},
       {"scopes", std::move(scopes)}});
  add_tree(tree, data);

  // Without a '<', no name can end the element that holds the data.
  std::string page(kPageBeforeData);
  page += absl::StrReplaceAll(data.text(), {{"<", "\\u003c"}});
  if (page.size() > kMaxReportBytes) return report_too_large();
  return page += kPageAfterData;
}

}  // namespace alloctrace::report

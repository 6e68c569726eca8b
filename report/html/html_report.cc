// The page's data. Its shape is private to the scripts in page/, which ship in the same file.
#include <fmt/chrono.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/units.h"
#include "report/formats.h"
#include "report/function_names.h"
#include "report/html/page_template.h"
#include "report/html/stack_tree.h"
#include "report/postmortem/postmortem.h"
#include "report/table/timeline_chart.h"
#include "report/text/sections.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

using Json = nlohmann::json;

constexpr size_t kPageBands = 10;  // page.css has a colour for each
constexpr size_t kPagePoints = 512;
constexpr size_t kPageProcesses = 32;
constexpr size_t kPageMarks = 64;
constexpr size_t kShortNameColumns = 64;
constexpr size_t kOverviewColumns = 140;

// The scripts compute in doubles, so they lose nothing here.
Json page_number(Sum value) {
  return value <= UINT64_MAX ? Json(static_cast<uint64_t>(value))
                             : Json(static_cast<double>(value));
}

template <class Items, class Convert>
Json page_array(const Items& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json table_data(const Table& table, StackTree& tree) {
  Json data{{"name", info(table.view).name},
            {"counted", info(table.view).counted},
            {"unit", table.unit == Unit::kBytes ? "bytes" : "count"},
            {"exponent", table.scale.exponent},
            {"total", page_number(table.total)}};
  data["stacks"] = page_array(table.rows, [&](const Row& row) { return tree.add(row); });
  data["values"] = page_array(table.rows, [](const Row& row) { return page_number(row.value); });
  if (const auto age = age_ns(table.processes, table.view)) data["age_ns"] = *age;
  if (table.view == View::kPeak && table.processes.size() > 1) {
    data["meaning"] = "the sum of each process's own peak";
  }
  if (table.compares()) {
    data["base_total"] = page_number(table.base_total);
    data["bases"] =
        page_array(table.rows, [](const Row& row) { return page_number(row.base_value); });
    return data;
  }
  const Unit other = table.unit == Unit::kBytes ? Unit::kCount : Unit::kBytes;
  const Scale scale = choose_scale(table, other);
  data["others_exponent"] = scale.exponent;
  data["others"] = page_array(
      table.rows, [&](const Row& row) { return page_number(scale.apply(row.figures.in(other))); });
  return data;
}

// Nothing for a process that is running, or that ended as it meant to.
std::optional<std::string> death_of(const proto::Process& process) {
  if (process.fate() == proto::Process::FATE_KILLED) {
    return "killed by " + signal_word(process.signal());
  }
  if (process.fate() != proto::Process::FATE_EXITED || process.exit_code() == 0) return {};
  return fmt::format("exited with status {}", process.exit_code());
}

Json latest_marks(Json marks) {
  std::stable_sort(marks.begin(), marks.end(),
                   [](const Json& a, const Json& b) { return a["time_ns"] < b["time_ns"]; });
  if (marks.size() > kPageMarks) marks.erase(marks.begin(), marks.end() - kPageMarks);
  return marks;
}

void add_marks(const Processes& processes, const Chart& chart, const WindowClock& clock,
               Json& data) {
  const bool several = std::ranges::any_of(
      processes, [&](const proto::Process* one) { return one->pid() != processes[0]->pid(); });
  Json refusals = Json::array();
  Json deaths = Json::array();
  for (const proto::Process* process : processes) {
    for (const proto::Refusal& refusal : process->refusals()) {
      refusals.push_back({{"time_ns", clock(refusal.time_ns())}, {"bytes", refusal.bytes()}});
    }
    const auto death = death_of(*process);
    // Among many processes, a failing status is an everyday answer, as from grep.
    if (!death || (several && process->signal() == 0 && process->refusals().empty())) continue;
    deaths.push_back({{"time_ns", clock(process->end_ns())},
                      {"text", several ? describe(*process) + " " + *death : *death}});
  }
  data["refusals"] = latest_marks(std::move(refusals));
  data["deaths"] = latest_marks(std::move(deaths));
  if (!chart.peak) return;
  const std::string owner = several ? describe(*chart.peak->process) : "the whole heap";
  data["peak"] = {{"time_ns", clock(chart.peak->time_ns)},
                  {"bytes", chart.peak->bytes},
                  {"text", chart.has_maxima ? "peak" : "peak of " + owner}};
}

// Areas need 128 bits, so they are text.
Json chart_data(const Table& spacetime, StackTree& tree) {
  const Chart chart = build_chart(spacetime, kPageBands, kPagePoints);
  const WindowClock clock(spacetime.recording, spacetime.processes);
  Json data{{"other", tree.other()},
            {"area", decimal(spacetime.figures.bytes)},
            {"placed_area", decimal(chart.placed_area)},
            {"has_maxima", chart.has_maxima},
            {"balanced", chart.balanced},
            {"bands", Json::array()},
            {"anonymous", Json::array()}};
  for (size_t band = 0; band < chart.band_count; ++band) {
    data["bands"].push_back(tree.add(spacetime.rows[band]));
  }
  data["points"] = page_array(chart.points, [&](const Chart::Point& point) {
    const auto slice_data = [&](const Chart::Slice& slice) {
      return Json::array({tree.add(spacetime.rows[slice.row]), decimal(slice.area)});
    };
    return Json{{"start_ns", clock(point.start_ns)},
                {"end_ns", clock(point.end_ns)},
                {"area", decimal(point.area)},
                {"bands", page_array(point.bands, [](Sum area) { return decimal(area); })},
                {"others", page_array(point.others, slice_data)},
                {"max", page_number(point.max_live_bytes)},
                {"resident", page_number(point.resident_bytes)},
                {"mapped", page_number(point.mapped_bytes)}};
  });
  if (spacetime.processes.size() == 1) {
    data["anonymous"] = page_array(spacetime.processes[0]->growth().recent(), [&](const auto& at) {
      return Json::array({clock(at.time_ns()), at.anonymous_bytes()});
    });
  }
  add_marks(spacetime.processes, chart, clock, data);
  return data;
}

// The one that the dump is about, or else the last program that the first process ran.
const proto::Process& subject_of(const Table& table) {
  const auto last_image = [&](uint32_t pid) {
    return std::find_if(table.processes.rbegin(), table.processes.rend(),
                        [&](const proto::Process* process) { return process->pid() == pid; });
  };
  const auto dumped = last_image(table.recording.postmortem().pid());
  return dumped != table.processes.rend() ? **dumped : **last_image(table.processes[0]->pid());
}

std::string moment_of(const proto::Recording& recording, const Processes& processes) {
  const WindowClock clock(recording, processes);
  const auto seconds =
      static_cast<time_t>((recording.start_unix_ns() + clock.start_ns()) / 1'000'000'000);
  return fmt::format("{} from {:%F %T} UTC", format_duration(clock(recording.duration_ns())),
                     fmt::gmtime(seconds));
}

void add_heading(const Table& table, StackTree& tree, Json& data) {
  const proto::Process& subject = subject_of(table);
  const bool alone = std::ranges::all_of(
      table.processes, [&](const proto::Process* one) { return one->pid() == subject.pid(); });
  data["name"] = alone ? describe(subject) : "all";
  data["title"] = describe(subject) + (alone ? "" : " and other processes");
  data["command"] = fmt::format("{}", fmt::join(subject.arguments(), " "));

  Json& facts = data["facts"];
  if (const auto death = death_of(subject)) facts.push_back(*death);
  if (!table.recording.host_name().empty()) facts.push_back(table.recording.host_name());
  facts.push_back(moment_of(table.recording, table.processes));
  const uint64_t sample_bytes = heap_sample_bytes(table.recording, {&subject});
  if (subject.has_sampler()) facts.push_back("heap from the process's sampler");
  if (sample_bytes > 0 && (!subject.has_sampler() || subject.sampler().sample_bytes() > 0)) {
    facts.push_back(fmt::format("heap estimated from a sample per {}", format_bytes(sample_bytes)));
  }
  if (table.base)
    facts.push_back("compared with " + moment_of(table.base->recording, table.base->processes));

  data["regions"] = page_array(subject.regions(), [&](const proto::Region& region) {
    const bool known =
        region.has_stack() && std::cmp_less(region.stack(), table.recording.stacks_size());
    return Json::array({fmt::format("{:#x}", region.start()), fmt::format("{:#x}", region.end()),
                        known ? tree.add_recorded(region.stack()) : 0});
  });
}

// All that the page shows for the processes of `chosen`. Empty views are left out.
Result<Json> scope_data(const Table& chosen, StackTree& tree) {
  Json data{{"name", ""},
            {"title", "No process was recorded"},
            {"command", ""},
            {"facts", Json::array()},
            {"regions", Json::array()}};
  if (!chosen.processes.empty()) add_heading(chosen, tree, data);
  data["warnings"] =
      page_array(find_warnings(chosen), [](const Warning& warning) { return warning.message; });
  Page overview(kOverviewColumns);
  write_postmortem(chosen.recording, chosen.stacks, false, overview);
  write_overview(chosen, coverage_of(chosen), false, overview);
  data["overview"] = overview.text();

  const auto build = [&](View view, Unit unit, const Base* base) {
    return build_table(chosen.recording, chosen.stacks, chosen.processes, view, unit, base);
  };
  const auto spacetime = build(View::kSpacetime, Unit::kBytes, nullptr);
  if (!spacetime) return fail(spacetime.error());
  data["chart"] = chart_data(*spacetime, tree);

  for (const ViewInfo& view : kViews) {
    if (view.view == chosen.view) {
      data["tables"].push_back(table_data(chosen, tree));
      continue;
    }
    if (!has_view(chosen.recording, chosen.processes, view.view)) continue;
    if (chosen.base && (view.view == View::kGrowth ||
                        !has_view(chosen.base->recording, chosen.base->processes, view.view))) {
      continue;
    }
    const auto table = build(view.view, chosen.unit, chosen.base);
    if (!table) return fail(table.error());
    if (!table->rows.empty()) data["tables"].push_back(table_data(*table, tree));
  }
  return data;
}

// Each PID's programs. The one that a dump is about comes first, and then the largest.
std::vector<Processes> rank_by_pid(const Table& table) {
  std::map<uint32_t, Processes> by_pid;
  for (const proto::Process* process : table.processes) by_pid[process->pid()].push_back(process);
  std::vector<std::pair<std::pair<bool, Sum>, Processes>> ranked;
  for (auto& [pid, images] : by_pid) {
    const Sum size =
        std::max(total_of(images, View::kPeak).bytes, total_of(images, View::kResident).bytes);
    ranked.push_back({{pid == table.recording.postmortem().pid(), size}, images});
  }
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  std::vector<Processes> groups;
  groups.reserve(ranked.size());
  for (auto& entry : ranked) groups.push_back(std::move(entry.second));
  return groups;
}

void add_tree(const StackTree& tree, Json& data) {
  Json& strings = data["strings"];
  absl::flat_hash_map<std::string_view, size_t> numbers;
  const auto intern = [&](std::string_view text) {
    const auto [entry, added] = numbers.try_emplace(text, strings.size());
    if (added) strings.push_back(text);
    return entry->second;
  };
  absl::flat_hash_map<size_t, std::pair<size_t, bool>> abridged;  // by the number of a name
  for (size_t index = 0; index < tree.frames().size(); ++index) {
    const DisplayFrame& frame = tree.frames()[index];
    const size_t name = intern(frame.name);
    const auto [entry, added] = abridged.try_emplace(name, name, false);
    auto& [short_name, library] = entry->second;
    if (added) {
      library = is_standard_library(frame.name);
      if (std::string text = shorten_function(without_signature(frame.name), kShortNameColumns);
          text != frame.name) {
        short_name = strings.size();
        strings.push_back(std::move(text));
      }
    }
    data["frames"].push_back({frame.label, name, short_name, intern(frame.file), frame.line,
                              intern(tree.module_of(index)), int{frame.inlined}, int{library}});
  }
  // A parent is most often the node before, so the distance to it is short to write.
  uint32_t number = 0;
  data["nodes"]["up"] =
      page_array(tree.nodes(), [&](const StackTree::Node& node) { return number++ - node.parent; });
  data["nodes"]["frame"] =
      page_array(tree.nodes(), [](const StackTree::Node& node) { return node.frame; });
}

}  // namespace

Result<std::string> write_html(const Table& table) {
  StackTree tree(table.recording, table.stacks);
  Json data{{"producer", table.recording.producer()},
            {"view", info(table.view).name},
            {"postmortem", postmortem_sentences(table.recording)},
            {"unlisted_processes", 0}};
  auto whole = scope_data(table, tree);
  if (!whole) return fail(whole.error());
  data["scopes"].push_back(std::move(*whole));

  // Nothing says which process of a base is which of these.
  std::vector<Processes> groups = table.base ? std::vector<Processes>{} : rank_by_pid(table);
  if (groups.size() == 1) groups.clear();
  if (groups.size() > kPageProcesses) {
    data["unlisted_processes"] = groups.size() - kPageProcesses;
    groups.resize(kPageProcesses);
  }
  for (const Processes& group : groups) {
    const auto own = build_table(table.recording, table.stacks, group, table.view, table.unit);
    if (!own) return fail(own.error());
    auto scope = scope_data(*own, tree);
    if (!scope) return fail(scope.error());
    data["scopes"].push_back(std::move(*scope));
  }
  add_tree(tree, data);

  // Without a '<', no name can end the element that holds the data.
  std::string page(kPageBeforeData);
  for (const char byte : data.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    if (byte == '<') {
      page += "\\u003c";
    } else {
      page += byte;
    }
  }
  if (page.size() > kMaxReportBytes) return report_too_large();
  return page += kPageAfterData;
}

}  // namespace alloctrace::report

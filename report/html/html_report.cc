// Puts the page's data together, and into the page.
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "base/units.h"
#include "report/formats.h"
#include "report/function_names.h"
#include "report/html/page_data.h"
#include "report/html/page_template.h"
#include "report/postmortem/postmortem.h"
#include "report/table/block_groups.h"
#include "report/text/sections.h"

namespace alloctrace::report {
namespace {

constexpr size_t kPageProcesses = 32;
constexpr size_t kShortNameColumns = 64;
constexpr size_t kOverviewColumns = 140;

std::string window_of(const proto::Recording& recording, const Processes& processes) {
  const WindowClock clock(recording, processes);
  return fmt::format("{} from {}", format_duration(clock(recording.duration_ns())),
                     format_utc(recording.start_unix_ns() + clock.start_ns()));
}

Json heading_data(const Table& table, const Options& options, StackTree& tree) {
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
                       {"pid", several ? "" : std::to_string(subject.pid())},
                       {"title", describe(subject) + (several ? " and other processes" : "")},
                       {"command", fmt::format("{}", fmt::join(subject.arguments(), " "))},
                       {"facts", facts},
                       {"regions", options.address_map ? Json::array(subject.regions(), region_data)
                                                       : Json::array()}});
}

// Whether the page can have `view` beside the one that was chosen.
bool page_offers(const Table& chosen, View view, const Options& options) {
  const auto holds = [&](const proto::Recording& recording, const Processes& processes) {
    return has_view(recording, processes, view) &&
           (!is_by_block(options.grouping) ||
            check_block_grouping(recording, processes, view, options, "recording"));
  };
  return holds(chosen.recording, chosen.processes) &&
         (!chosen.base ||
          (view != View::kGrowth && holds(chosen.base->recording, chosen.base->processes)));
}

// Groups of blocks have no timeline, and a chart of no process is left out.
Result<Json> timeline_data(const Table& chosen, StackTree& tree) {
  const Processes charted = is_by_block(chosen.stacks.grouping()) ? Processes() : chosen.processes;
  const auto build = [&](View view) {
    return build_table(chosen.recording, chosen.stacks, charted, view, Unit::kBytes);
  };
  const auto spacetime = build(View::kSpacetime);
  if (!spacetime) return fail(spacetime.error());
  return build(View::kPeak).map([&](const Table& peak) {
    return chart_data(*spacetime, peak, tree);
  });
}

// All that the page shows for the processes of `chosen`. Empty views are left out.
Result<Json> scope_data(const Table& chosen, const Options& options, StackTree& tree) {
  Json data = heading_data(chosen, options, tree);
  Page overview(kOverviewColumns);
  write_postmortem(chosen.recording, chosen.stacks,
                   {.details = true, .address_map = options.address_map}, overview);
  write_overview(chosen, coverage_of(chosen), {.details = true}, overview);

  const auto chart = timeline_data(chosen, tree);
  if (!chart) return fail(chart.error());
  data.add({{"overview", overview.text()}, {"chart", *chart}});
  if (has_error_check(chosen.processes))
    data.add({{"errors", error_data(ErrorList(chosen.recording, chosen.processes, options))}});

  Json tables = Json::array();
  for (const ViewInfo& view : kViews) {
    if (view.view == chosen.view) {
      tables.push(table_data(chosen, tree));
      continue;
    }
    if (!page_offers(chosen, view.view, options)) continue;
    const auto table = build_table(chosen.recording, chosen.stacks, chosen.processes, view.view,
                                   chosen.unit, chosen.base);
    if (!table) return fail(table.error());
    // That a scan found nothing is an answer.
    if (!table->rows.empty() || view.view == View::kLost) tables.push(table_data(*table, tree));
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

Result<std::string> write_html(const Table& table, const Options& options) {
  StackTree tree(table.recording, table.stacks);
  const auto whole = scope_data(table, options, tree);
  if (!whole) return fail(whole.error());
  Json scopes = Json::array({*whole});

  // Nothing says which process of a base is which of these.
  std::vector<uint32_t> pids;
  if (!table.base && has_several_pids(table.processes)) pids = rank_pids(table);
  const size_t listed = std::min(pids.size(), kPageProcesses);
  for (const uint32_t pid : std::span(pids).first(listed)) {
    const Processes images =
        those_that(table.processes, [&](const auto& one) { return one.pid() == pid; });
    const auto scope =
        build_table(table.recording, table.stacks, images, table.view, table.unit)
            .and_then([&](const Table& own) { return scope_data(own, options, tree); });
    if (!scope) return fail(scope.error());
    scopes.push(*scope);
  }
  Json data = Json::object(
      {{"producer", table.recording.producer()},
       {"home", options.home_link},
       {"view", info(table.view).name},
       {"lines", options.lines},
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

// The tables of the page. They are columns with an entry for each part of each row, so that the
// page can tell the lines of a function apart, and still has the rows of the other formats.
#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "base/text.h"
#include "report/finding/finding.h"
#include "report/html/page_data.h"
#include "report/phrases.h"
#include "report/table/breakdowns.h"
#include "report/text/sections.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

// What one process allocated through one series of lines.
struct PagePart {
  bool begins_row = false;
  uint32_t node = 0;
  const proto::Process* process = nullptr;
  Figures figures;
  Figures base_figures;
  std::vector<Part> scanned;  // kept only for leak classes
};

bool shows_leak_classes(const Table& table) {
  return (table.view == View::kLost || table.view == View::kLive) && !table.compares() &&
         !is_by_block(table.stacks.grouping()) &&
         has_view(table.recording, table.processes, View::kLost);
}

// The first part of a row is its largest.
std::vector<PagePart> split_rows(std::span<const Row* const> rows, StackTree& tree) {
  std::vector<PagePart> parts;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, size_t> known;  // by node and PID
  for (const Row* row : rows) {
    const size_t first = parts.size();
    const auto part_for = [&](const Part& part) -> PagePart& {
      const uint32_t node = tree.add_recorded(part.stack);
      const auto [entry, added] = known.try_emplace({node, part.process->pid()}, parts.size());
      if (added) parts.push_back({parts.size() == first, node, part.process});
      return parts[entry->second];
    };
    known.clear();
    for (const Part& part : row->parts) {
      PagePart& merged = part_for(part);
      merged.figures += part.figures;
      if (was_scanned(*part.process)) merged.scanned.push_back(part);
    }
    for (const Part& part : row->base_parts) part_for(part).base_figures += part.figures;
  }
  return parts;
}

// It is the running sum that is rounded, so the parts of a row sum to the row's value.
Json figure_column(const std::vector<PagePart>& parts, Figures PagePart::*side, Unit unit,
                   const Scale& scale) {
  Sum sum = 0;
  return Json::array(parts, [&](const PagePart& part) {
    const Sum before = part.begins_row ? 0 : sum;
    sum = before + (part.*side).in(unit);
    return scale.apply(sum) - scale.apply(before);
  });
}

void add_owners(const std::vector<PagePart>& parts, Json& data) {
  Json names = Json::array();
  absl::flat_hash_map<const proto::Process*, size_t> numbers;
  const Json owners = Json::array(parts, [&](const PagePart& part) {
    const auto [entry, added] = numbers.try_emplace(part.process, numbers.size());
    if (added) names.push(describe(*part.process));
    return entry->second;
  });
  data.add({{"owners", owners}, {"owner_names", names}});
}

void add_leak_columns(const Table& table, const std::vector<PagePart>& parts, Json& data) {
  const auto figures = [&](const LeakBreakdown& breakdown) {
    return Json::array(breakdown, [&](const Figures& part) { return part.in(table.unit); });
  };
  const auto of_part = [&](const PagePart& part) {
    const auto breakdown = leaks_of(table, {.parts = part.scanned});
    return breakdown ? figures(*breakdown) : Json::array();
  };
  data.add({{"leaks", Json::object({{"names", Json::array(kLeakClasses, &LeakClass::name)},
                                    {"totals", figures(leaks_of(table.processes))}})},
            {"classes", Json::array(parts, of_part)}});
}

// If so, a line of the base may be another line now. The recording has the base's modules too.
bool has_rebuilt_module(const proto::Recording& recording) {
  absl::flat_hash_map<std::string_view, std::string_view> builds;
  return std::ranges::any_of(recording.modules(), [&](const proto::Module& module) {
    return builds.try_emplace(base_name(module.path()), module.build_id()).first->second !=
           module.build_id();
  });
}

}  // namespace

Json rows_data(const Table& table, std::span<const Row* const> rows, StackTree& tree) {
  const std::vector<PagePart> parts = split_rows(rows, tree);
  Json continued = Json::array();  // the parts that belong to the row of the part before
  for (size_t index = 0; index < parts.size(); ++index) {
    if (!parts[index].begins_row) continued.push(index);
  }
  Json data =
      Json::object({{"noun", row_noun(table)},
                    {"stacks", Json::array(parts, &PagePart::node)},
                    {"continued", continued},
                    {"values", figure_column(parts, &PagePart::figures, table.unit, table.scale)}});
  if (has_several_pids(table.processes)) add_owners(parts, data);
  if (shows_leak_classes(table)) add_leak_columns(table, parts, data);
  if (table.compares()) {
    return data.add(
        {{"bases", figure_column(parts, &PagePart::base_figures, table.unit, table.scale)}});
  }
  const Unit other = table.unit == Unit::kBytes ? Unit::kCount : Unit::kBytes;
  const Scale scale = choose_scale(table, other);
  return data.add({{"others_exponent", scale.exponent},
                   {"others", figure_column(parts, &PagePart::figures, other, scale)}});
}

Json table_data(const Table& table, StackTree& tree) {
  std::vector<const Row*> rows;
  rows.reserve(table.rows.size());
  for (const Row& row : table.rows) rows.push_back(&row);
  Json data = rows_data(table, rows, tree);
  data.add({{"name", info(table.view).name},
            {"counted", info(table.view).counted},
            {"unit", table.unit == Unit::kBytes ? "bytes" : "count"},
            {"exponent", table.scale.exponent},
            {"total", table.total},
            {"age", format_age(table.age_ns)},
            {"finding", Json::array(finding_of(table), std::identity())},
            {"warnings", Json::array(find_warnings(table), &Warning::message)}});
  if (table.base) {
    data.add({{"has_base", true}, {"rebuilt", has_rebuilt_module(table.recording)}});
  }
  if (table.compares()) data.add({{"base_total", table.base_total}});
  return data;
}

}  // namespace alloctrace::report

#include "daemon/report/table.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "base/units.h"

namespace alloctrace::report {
namespace {

// A small file can describe a huge table, since stacks share frames and frames hold inlined calls.
constexpr size_t kMaxDisplayFrames = 200'000'000;
constexpr size_t kNoRow = SIZE_MAX;

using Labels = std::vector<uint32_t>;

// Outermost first, as a folded line reads.
Labels labels_of(const DisplayStacks& stacks, const DisplayStack& stack) {
  Labels labels;
  labels.reserve(stack.frames.size() + 1);
  if (stack.truncated) labels.push_back(0);
  for (size_t i = stack.frames.size(); i-- > 0;) {
    labels.push_back(stacks.frame(stack.frames[i]).label);
  }
  return labels;
}

std::pair<Sum, Sum> weight(const Figures& figures, Unit unit) {
  return {figures.in(unit), unit == Unit::kBytes ? figures.count : figures.bytes};
}

// Fills the table's rows in no order, and returns the row of each distinct stack.
Result<absl::flat_hash_map<Labels, size_t>> merge_rows(Table& table) {
  absl::flat_hash_map<Labels, size_t> row_of_labels;
  std::vector<size_t> row_of_stack(table.recording.stacks().size(), kNoRow);
  size_t display_frames = 0;
  for (const proto::Process* process : table.processes) {
    for (const proto::Usage& usage : process->usage()) {
      const Figures figures = figures_of(*process, usage, table.view);
      if (figures.empty()) continue;
      size_t& index = row_of_stack[usage.stack()];
      if (index == kNoRow) {
        DisplayStack stack = table.stacks.stack(usage.stack());
        const auto [entry, added] =
            row_of_labels.try_emplace(labels_of(table.stacks, stack), table.rows.size());
        index = entry->second;
        display_frames += stack.hidden;
        if (added) table.rows.push_back({.stack = std::move(stack)});
      }
      Row& row = table.rows[index];
      display_frames += row.stack.frames.size();
      if (display_frames > kMaxDisplayFrames) {
        return fail(ErrorKind::kLimit,
                    "the report has more than the limit of {} frames; choose a process with --pid",
                    format_count(kMaxDisplayFrames));
      }
      row.parts.push_back({process, &usage, figures});
      row.figures += figures;
      table.figures += figures;
    }
  }
  return row_of_labels;
}

void rank_rows(Table& table, const absl::flat_hash_map<Labels, size_t>& row_of_labels) {
  struct Entry {
    std::pair<Sum, Sum> weight;
    const Labels* labels;
    Row* row;
  };
  std::vector<Entry> entries;
  entries.reserve(table.rows.size());
  for (const auto& [labels, index] : row_of_labels) {
    Row& row = table.rows[index];
    entries.push_back({weight(row.figures, table.unit), &labels, &row});
  }
  std::ranges::sort(entries, [](const Entry& a, const Entry& b) {
    return a.weight != b.weight ? a.weight > b.weight : *a.labels < *b.labels;
  });
  std::vector<Row> ranked;
  ranked.reserve(entries.size());
  for (const Entry& entry : entries) ranked.push_back(std::move(*entry.row));
  table.rows = std::move(ranked);
}

void rank_parts(const Table& table, Row& row) {
  if (row.parts.size() < 2) return;
  std::stable_sort(row.parts.begin(), row.parts.end(), [&](const Part& a, const Part& b) {
    return weight(a.figures, table.unit) > weight(b.figures, table.unit);
  });
  row.stack = table.stacks.stack(row.parts.front().usage->stack());
}

Sum scaled_total(const Table& table, Unit unit, const Scale& scale) {
  Sum total = 0;
  for (const Row& row : table.rows) total += scale.apply(row.figures.in(unit));
  return total;
}

}  // namespace

Scale choose_scale(const Table& table, Unit unit) {
  if (table.view != View::kSpacetime) return {};
  const Sum exact = table.figures.in(unit);
  // Whole seconds, unless rounding up would add more than 0.1%...
  Scale scale{.step = 1'000'000'000, .exponent = 0};
  while (scaled_total(table, unit, scale) * scale.step - exact > exact / 1000) {
    scale = {scale.step / 1000, scale.exponent - 3};
  }
  // ...or the total would not fit pprof's integers.
  while (scaled_total(table, unit, scale) > INT64_MAX) {
    scale = {scale.step * 1000, scale.exponent + 3};
  }
  return scale;
}

Result<Table> build_table(const proto::Recording& recording, const DisplayStacks& stacks,
                          const Processes& processes, View view, Unit unit) {
  Table table{recording, stacks, processes, view, unit};
  const auto row_of_labels = merge_rows(table);
  if (!row_of_labels) return fail(row_of_labels.error());
  rank_rows(table, *row_of_labels);
  table.scale = choose_scale(table, unit);
  for (Row& row : table.rows) {
    rank_parts(table, row);
    row.value = table.scale.apply(row.figures.in(unit));
    table.total += row.value;
  }
  return table;
}

Variety variety_of(const Table& table, const Row& row) {
  const auto place = [&](uint32_t index) {
    const DisplayFrame& frame = table.stacks.frame(index);
    const proto::Module& module =
        table.recording.modules(table.recording.frames(frame.frame).module());
    return std::tuple(frame.line, frame.file, std::string_view(module.path()));
  };
  Variety variety{.other_places = std::vector<bool>(row.stack.frames.size())};
  if (!row.stack.entry_point.empty()) variety.entry_points.push_back(row.stack.entry_point);
  for (size_t part = 1; part < row.parts.size(); ++part) {
    const DisplayStack other = table.stacks.stack(row.parts[part].usage->stack());
    for (size_t i = 0; i < other.frames.size(); ++i) {
      if (other.frames[i] != row.stack.frames[i] &&
          place(other.frames[i]) != place(row.stack.frames[i])) {
        variety.other_places[i] = true;
      }
    }
    if (!other.entry_point.empty() &&
        std::ranges::count(variety.entry_points, other.entry_point) == 0) {
      variety.entry_points.push_back(other.entry_point);
    }
  }
  return variety;
}

}  // namespace alloctrace::report

#include "daemon/report/table.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "base/units.h"

namespace alloctrace::report {
namespace {

// A small file can describe a huge table, since stacks share frames and frames hold inlined calls.
constexpr size_t kMaxDisplayFrames = 200'000'000;
constexpr size_t kNoRow = SIZE_MAX;
constexpr size_t kLeftOut = SIZE_MAX - 1;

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

using Weight = std::pair<Change, Change>;

Weight weight(const Figures& figures, Unit unit, const Figures& less = {}) {
  const auto bytes = static_cast<Change>(figures.bytes - less.bytes);
  const auto count = static_cast<Change>(figures.count - less.count);
  return unit == Unit::kBytes ? Weight{bytes, count} : Weight{count, bytes};
}

// Fills the table's rows, in no order.
class RowMerger {
 public:
  explicit RowMerger(Table& table)
      : table_(table), row_of_stack_(table.recording.stacks().size(), kNoRow) {}

  // `earlier` is the side that the table compares with.
  Status add(const Processes& processes, bool earlier, uint32_t first_stack) {
    for (const proto::Process* process : summed_in(processes, table_.view)) {
      for (const proto::Usage& usage : process->usage()) {
        const Figures figures = earlier && table_.view == View::kGrowth
                                    ? figures_before_growth(*process, usage)
                                    : figures_of(*process, usage, table_.view);
        if (!figures.empty())
          add_part({process, &usage, figures, first_stack + usage.stack()}, earlier);
        if (display_frames_ > kMaxDisplayFrames) {
          return fail(
              ErrorKind::kLimit,
              "the report has more than the limit of {} frames; choose a process with --pid",
              format_count(kMaxDisplayFrames));
        }
      }
    }
    return {};
  }

  const absl::flat_hash_map<Labels, size_t>& row_of_labels() const { return row_of_labels_; }

 private:
  void add_part(Part part, bool earlier) {
    if (table_.view == View::kResident) {
      part.figures.variance = resident_variance(earlier ? table_.base->recording : table_.recording,
                                                part.figures.bytes);
    }
    size_t& index = row_of_stack_[part.stack];
    if (index == kNoRow) index = find_row(part.stack);
    if (index == kLeftOut) {
      (earlier ? table_.base_left_out : table_.left_out) += part.figures;
      return;
    }
    Row& row = table_.rows[index];
    display_frames_ += row.stack.frames.size();
    (earlier ? row.base_parts : row.parts).push_back(part);
    (earlier ? row.base_figures : row.figures) += part.figures;
    (earlier ? table_.base_figures : table_.figures) += part.figures;
  }

  size_t find_row(uint32_t recorded) {
    if (!table_.stacks.passes_filters(recorded)) return kLeftOut;
    DisplayStack stack = table_.stacks.stack(recorded);
    const auto [entry, added] =
        row_of_labels_.try_emplace(labels_of(table_.stacks, stack), table_.rows.size());
    display_frames_ += stack.hidden;
    if (added) table_.rows.push_back({.stack = std::move(stack)});
    return entry->second;
  }

  Table& table_;
  absl::flat_hash_map<Labels, size_t> row_of_labels_;
  std::vector<size_t> row_of_stack_;
  size_t display_frames_ = 0;
};

void rank_rows(Table& table, const absl::flat_hash_map<Labels, size_t>& row_of_labels) {
  struct Entry {
    Change change;
    Weight weight;
    const Labels* labels;
    Row* row;
  };
  std::vector<Entry> entries;
  entries.reserve(table.rows.size());
  for (const auto& [labels, index] : row_of_labels) {
    Row& row = table.rows[index];
    entries.push_back(
        {row.change(), weight(row.figures, table.unit, row.base_figures), &labels, &row});
  }
  std::ranges::sort(entries, [](const Entry& a, const Entry& b) {
    if (a.change != b.change) return a.change > b.change;
    return a.weight != b.weight ? a.weight > b.weight : *a.labels < *b.labels;
  });
  std::vector<Row> ranked;
  ranked.reserve(entries.size());
  for (const Entry& entry : entries) ranked.push_back(std::move(*entry.row));
  table.rows = std::move(ranked);
}

void rank_parts(const Table& table, Row& row) {
  if (row.parts.size() + row.base_parts.size() < 2) return;
  for (std::vector<Part>* parts : {&row.parts, &row.base_parts}) {
    std::stable_sort(parts->begin(), parts->end(), [&](const Part& a, const Part& b) {
      return weight(a.figures, table.unit) > weight(b.figures, table.unit);
    });
  }
  row.stack = table.stacks.stack(row.largest_part().stack);
}

Sum scaled_total(const Table& table, Unit unit, const Scale& scale) {
  Sum total = 0;
  for (const Row& row : table.rows) {
    total += scale.apply(row.figures.in(unit)) + scale.apply(row.base_figures.in(unit));
  }
  return total;
}

}  // namespace

Scale choose_scale(const Table& table, Unit unit) {
  if (table.view != View::kSpacetime) return {};
  const Sum exact = table.figures.in(unit) + table.base_figures.in(unit);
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
                          const Processes& processes, View view, Unit unit, const Base* base) {
  if (base != nullptr && view == View::kGrowth) {
    return fail(ErrorKind::kInvalid,
                "the growth view is a comparison already; use --view resident with --base");
  }
  Table table{recording, stacks, processes, view, unit};
  table.age_ns = age_ns(processes, view);
  table.base = base;
  if (base != nullptr) table.base_age_ns = age_ns(base->processes, view);
  RowMerger merger(table);
  Status merged = merger.add(processes, false, 0);
  if (merged && base != nullptr) merged = merger.add(base->processes, true, base->first_stack);
  if (merged && view == View::kGrowth) merged = merger.add(processes, true, 0);
  if (!merged) return fail(merged.error());

  table.scale = choose_scale(table, unit);
  for (Row& row : table.rows) {
    rank_parts(table, row);
    row.value = table.scale.apply(row.figures.in(unit));
    row.base_value = table.scale.apply(row.base_figures.in(unit));
    table.total += row.value;
    table.base_total += row.base_value;
  }
  rank_rows(table, merger.row_of_labels());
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
    const DisplayStack other = table.stacks.stack(row.parts[part].stack);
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

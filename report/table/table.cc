#include "report/table/table.h"

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>
#include <absl/types/span.h>

#include <algorithm>
#include <span>

#include "base/units.h"
#include "proto/validation.h"
#include "report/table/block_groups.h"

namespace alloctrace::report {
namespace {

// A small file can describe a huge table, since stacks share frames and frames hold inlined calls.
constexpr size_t kMaxDisplayFrames = 200'000'000;
constexpr size_t kUsualDepth = 32;
constexpr uint32_t kNotSeen = UINT32_MAX;
constexpr uint32_t kLeftOut = UINT32_MAX - 1;

using Labels = std::span<const uint32_t>;
using Weight = std::pair<Change, Change>;

Weight weight(const Figures& figures, Unit unit, const Figures& less = {}) {
  const auto bytes = static_cast<Change>(figures.bytes - less.bytes);
  const auto count = static_cast<Change>(figures.count - less.count);
  return unit == Unit::kBytes ? Weight{bytes, count} : Weight{count, bytes};
}

// `scaled_total` sums both sides of every row at a scale.
Scale scale_for(const Table& table, Unit unit, const auto& scaled_total) {
  if (table.view != View::kSpacetime) return {};
  const Sum exact = table.figures.in(unit) + table.base_figures.in(unit);
  // Whole seconds, unless rounding up would add more than 0.1%...
  Scale scale{.step = 1'000'000'000, .exponent = 0};
  while (scaled_total(scale) * scale.step - exact > exact / 1000) {
    scale = {scale.step / 1000, scale.exponent - 3};
  }
  // ...or the total would not fit pprof's integers.
  while (scaled_total(scale) > INT64_MAX) scale = {scale.step * 1000, scale.exponent + 3};
  return scale;
}

// Sums and ranks every row, and only then spells out those that are wanted. A text report shows a
// few rows of what may be a million.
class TableBuilder {
 public:
  explicit TableBuilder(Table& table)
      : table_(table),
        sums_of_stack_(table.recording.stacks().size() + 1, kNotSeen),
        known_(0, ByLabels{this}, ByLabels{this}) {}

  Status build(size_t most_rows) {
    if (least_display_frames() > kMaxDisplayFrames) return too_many();
    reserve();
    for_each_usage([&](const Side& side, const proto::Process& process, const proto::Usage& usage) {
      if (display_frames_ <= kMaxDisplayFrames) add(side, part_of(side, process, usage));
    });
    if (display_frames_ > kMaxDisplayFrames) return too_many();
    table_.scale = scale_for(table_, table_.unit, [&](const Scale& scale) {
      Sum total = 0;
      for (const Sums& sums : sums_) total += scale.apply(sums.figures.in(table_.unit));
      for (const Figures& base : base_sums_) total += scale.apply(base.in(table_.unit));
      return total;
    });
    table_.row_count = sums_.size();
    make_rows(rank(most_rows));
    return {};
  }

 private:
  struct Side {
    const proto::Recording& recording;
    const Processes& processes;
    uint32_t first_stack;
    bool earlier;
  };

  // Of one row.
  struct Sums {
    Figures figures;
    uint32_t first_label = 0;
    uint32_t label_count = 0;
    uint32_t row = kLeftOut;  // in the table
  };

  struct Ranked {
    Change change;
    uint32_t sums;
  };

  // Hashes and compares indexes into `sums_`.
  struct ByLabels {
    const TableBuilder* builder;

    size_t operator()(uint32_t index) const {
      const Labels labels = builder->labels_of(index);
      return absl::HashOf(absl::MakeConstSpan(labels.data(), labels.size()));
    }
    bool operator()(uint32_t a, uint32_t b) const {
      return std::ranges::equal(builder->labels_of(a), builder->labels_of(b));
    }
  };

  Labels labels_of(uint32_t index) const {
    return Labels(labels_).subspan(sums_[index].first_label, sums_[index].label_count);
  }

  Figures base_sums_of(uint32_t index) const {
    return index < base_sums_.size() ? base_sums_[index] : Figures{};
  }

  static Failure too_many() {
    return fail(ErrorKind::kLimit,
                "the report has more than the limit of {} frames; choose a process with --pid",
                format_count(kMaxDisplayFrames));
  }

  // Counted without spelling out a stack, so that rejecting the report takes neither time nor
  // memory.
  size_t least_display_frames() const {
    size_t usages = 0;
    for_each_usage([&](auto&&...) { ++usages; });
    if (usages * proto::kMaxStackFrames <= kMaxDisplayFrames || table_.stacks.has_filters()) {
      return 0;
    }
    size_t least = 0;
    std::vector<bool> counted(sums_of_stack_.size());
    for_each_usage([&](const Side& side, const proto::Process& process, const proto::Usage& usage) {
      const Part part = part_of(side, process, usage);
      if (part.figures.empty() || counted[part.stack]) return;
      counted[part.stack] = true;
      least += table_.stacks.recorded_depth(part.stack);
    });
    return least;
  }

  void reserve() {
    size_t usages = 0;
    for (const proto::Process* process : table_.processes) usages += process->usage().size();
    const size_t rows = std::min(usages, sums_of_stack_.size());
    sums_.reserve(rows + 1);
    known_.reserve(rows);
    labels_.reserve(rows * kUsualDepth);
  }

  template <class Visit>
  void for_each_usage(Visit visit) const {
    const Grouping grouping = table_.stacks.grouping();
    const auto visit_side = [&](const Side& side) {
      const auto& peak = side.earlier ? table_.base_peak : table_.peak;
      const bool by_block = has_block_rows(grouping, table_.view);
      if (peak && !by_block) return peak->for_each_usage(std::bind_front(visit, side));
      for (const proto::Process* process : summed_in(side.processes, table_.view)) {
        if (!by_block) {
          for (const proto::Usage& usage : process->usage()) visit(side, *process, usage);
        } else if (!peak || !peak->share_of(*process).empty()) {
          for (const proto::BlockGroup& group : groups_of(*process, grouping))
            visit(side, *process, group.usage());
        }
      }
    };
    visit_side({table_.recording, table_.processes, 0, false});
    if (const Base* base = table_.base) {
      visit_side({base->recording, base->processes, base->first_stack, true});
    } else if (table_.compares()) {
      visit_side({table_.recording, table_.processes, 0, true});
    }
  }

  Part part_of(const Side& side, const proto::Process& process, const proto::Usage& usage) const {
    Figures figures = side.earlier && table_.view == View::kGrowth
                          ? figures_before_growth(process, usage)
                          : figures_of(process, usage, table_.view);
    if (table_.view == View::kResident) {
      figures.variance = resident_variance(side.recording, figures.bytes);
    }
    return {&process, &usage, figures, stack_index(side, usage)};
  }

  uint32_t stack_index(const Side& side, const proto::Usage& usage) const {
    return usage.stack() == HeapPeak::kUnknownStack ? unknown_stack(table_.recording)
                                                    : side.first_stack + usage.stack();
  }

  void add(const Side& side, const Part& part) {
    if (part.figures.empty()) return;
    uint32_t& index = sums_of_stack_[part.stack];
    if (index == kNotSeen) index = find_sums(part.stack);
    if (index == kLeftOut) {
      (side.earlier ? table_.base_left_out : table_.left_out) += part.figures;
      return;
    }
    Sums& sums = sums_[index];
    display_frames_ += sums.label_count;
    if (side.earlier) base_sums_.resize(sums_.size());
    (side.earlier ? base_sums_[index] : sums.figures) += part.figures;
    (side.earlier ? table_.base_figures : table_.figures) += part.figures;
  }

  uint32_t find_sums(uint32_t recorded) {
    const DisplayStacks& stacks = table_.stacks;
    if (!stacks.passes_filters(recorded)) return kLeftOut;
    stack_ = stacks.stack(recorded, std::move(stack_));
    display_frames_ += stack_.hidden;
    // Outermost first, as a folded line reads, after a 0 for [truncated].
    const size_t first = labels_.size();
    labels_.resize(first + stack_.frames.size() + (stack_.truncated ? 1 : 0));
    std::ranges::transform(stack_.frames, labels_.rbegin(),
                           [&](uint32_t frame) { return stacks.frame(frame).label; });
    sums_.push_back({.first_label = static_cast<uint32_t>(first),
                     .label_count = static_cast<uint32_t>(labels_.size() - first)});
    const auto [entry, added] = known_.insert(static_cast<uint32_t>(sums_.size() - 1));
    if (!added) {
      sums_.pop_back();
      labels_.resize(first);
    }
    return *entry;
  }

  bool ranks_before(const Ranked& a, const Ranked& b) const {
    if (a.change != b.change) return a.change > b.change;
    const auto weight_of = [&](const Ranked& ranked) {
      return weight(sums_[ranked.sums].figures, table_.unit, base_sums_of(ranked.sums));
    };
    if (const Weight x = weight_of(a), y = weight_of(b); x != y) return x > y;
    return std::ranges::lexicographical_compare(labels_of(a.sums), labels_of(b.sums));
  }

  // The wanted rows, in order.
  std::vector<Ranked> rank(size_t most_rows) {
    std::vector<Ranked> ranking;
    ranking.reserve(sums_.size());
    for (uint32_t index = 0; index < sums_.size(); ++index) {
      const Sum value = table_.scale.apply(sums_[index].figures.in(table_.unit));
      const Sum base_value = table_.scale.apply(base_sums_of(index).in(table_.unit));
      table_.total += value;
      table_.base_total += base_value;
      ranking.push_back({static_cast<Change>(value - base_value), index});
    }
    const auto before = [&](const Ranked& a, const Ranked& b) { return ranks_before(a, b); };
    const size_t ends = table_.compares() ? 2 : 1;
    if (ranking.size() / ends > most_rows) {
      const auto first = ranking.begin() + static_cast<ptrdiff_t>(most_rows);
      const auto last = ranking.end() - static_cast<ptrdiff_t>((ends - 1) * most_rows);
      std::partial_sort(ranking.begin(), first, ranking.end(), before);
      if (last != ranking.end()) std::nth_element(first, last, ranking.end(), before);
      for (const Ranked& ranked : std::span(first, last)) omit(ranked);
      ranking.erase(first, last);
    }
    std::ranges::sort(ranking, before);
    return ranking;
  }

  void omit(const Ranked& ranked) {
    if (table_.compares() && ranked.change == 0) return;
    Omitted& omitted = ranked.change < 0 ? table_.omitted_shrunk : table_.omitted;
    ++omitted.rows;
    omitted.figures += sums_[ranked.sums].figures;
    omitted.change += ranked.change;
  }

  void make_rows(const std::vector<Ranked>& ranking) {
    table_.rows.reserve(ranking.size());
    for (const Ranked& ranked : ranking) {
      Sums& sums = sums_[ranked.sums];
      sums.row = static_cast<uint32_t>(table_.rows.size());
      table_.rows.push_back(
          {.figures = sums.figures,
           .value = table_.scale.apply(sums.figures.in(table_.unit)),
           .base_figures = base_sums_of(ranked.sums),
           .base_value = table_.scale.apply(base_sums_of(ranked.sums).in(table_.unit))});
    }
    for_each_usage([&](const Side& side, const proto::Process& process, const proto::Usage& usage) {
      const uint32_t index = sums_of_stack_[stack_index(side, usage)];
      if (index >= kLeftOut || sums_[index].row == kLeftOut) return;
      const Part part = part_of(side, process, usage);
      Row& row = table_.rows[sums_[index].row];
      if (!part.figures.empty()) (side.earlier ? row.base_parts : row.parts).push_back(part);
    });
    for (Row& row : table_.rows) {
      rank_parts(row.parts);
      rank_parts(row.base_parts);
      row.stack = table_.stacks.stack(row.largest_part().stack);
    }
  }

  void rank_parts(std::vector<Part>& parts) const {
    if (parts.size() < 2) return;
    std::stable_sort(parts.begin(), parts.end(), [&](const Part& a, const Part& b) {
      return weight(a.figures, table_.unit) > weight(b.figures, table_.unit);
    });
  }

  Table& table_;
  std::vector<Sums> sums_;
  std::vector<Figures> base_sums_;  // beside them, in a comparison
  std::vector<uint32_t> labels_;
  std::vector<uint32_t> sums_of_stack_;
  absl::flat_hash_set<uint32_t, ByLabels, ByLabels> known_;
  DisplayStack stack_;  // the last one read, kept for its memory
  size_t display_frames_ = 0;
};

}  // namespace

Scale choose_scale(const Table& table, Unit unit) {
  return scale_for(table, unit, [&](const Scale& scale) {
    Sum total = 0;
    for (const Row& row : table.rows) {
      total += scale.apply(row.figures.in(unit)) + scale.apply(row.base_figures.in(unit));
    }
    return total;
  });
}

Result<Table> build_table(const proto::Recording& recording, const DisplayStacks& stacks,
                          const Processes& processes, View view, Unit unit, const Base* base,
                          size_t most_rows) {
  if (base != nullptr && view == View::kGrowth) {
    return fail(ErrorKind::kInvalid,
                "the growth view is a comparison already; use --view resident with --base");
  }
  Table table{recording, stacks, processes, view, unit};
  table.age_ns = age_ns(processes, view);
  table.base = base;
  if (base != nullptr) table.base_age_ns = age_ns(base->processes, view);
  if (view == View::kPeak) {
    table.peak = std::make_shared<HeapPeak>(find_heap_peak(processes));
    if (base != nullptr)
      table.base_peak = std::make_shared<HeapPeak>(find_heap_peak(base->processes));
  }
  if (const Status built = TableBuilder(table).build(most_rows); !built) return fail(built.error());
  return table;
}

MergedDifferences differences_of(const Table& table, const Row& row) {
  const auto place = [&](uint32_t index) {
    const DisplayFrame& frame = table.stacks.frame(index);
    return std::tuple(frame.line, frame.file, std::string_view(table.stacks.module(frame).path()));
  };
  MergedDifferences differences{.other_places = std::vector<bool>(row.stack.frames.size())};
  if (!row.stack.entry_point.empty()) differences.entry_points.push_back(row.stack.entry_point);
  for (size_t part = 1; part < row.parts.size(); ++part) {
    const DisplayStack other = table.stacks.stack(row.parts[part].stack);
    for (size_t i = 0; i < other.frames.size(); ++i) {
      if (other.frames[i] != row.stack.frames[i] &&
          place(other.frames[i]) != place(row.stack.frames[i])) {
        differences.other_places[i] = true;
      }
    }
    if (!other.entry_point.empty() &&
        std::ranges::count(differences.entry_points, other.entry_point) == 0) {
      differences.entry_points.push_back(other.entry_point);
    }
  }
  return differences;
}

}  // namespace alloctrace::report

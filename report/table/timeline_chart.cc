#include "report/table/timeline_chart.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <optional>
#include <span>

#include "proto/uint128.h"

namespace alloctrace::report {
namespace {

constexpr size_t kMaxOtherSlices = 32;

// Takes from `amount` the share that `weight` has of `weights`, and takes `weight` from those.
// Products of two areas overflow 128 bits, so a share is approximate; but what one leaves the next
// takes, and shares sum exactly.
Sum take_share(Sum& amount, Sum weight, Sum& weights) {
  Sum share = amount;
  if (weight < weights) {
    const long double part = static_cast<long double>(weight) / static_cast<long double>(weights);
    share = std::min(amount, static_cast<Sum>(static_cast<long double>(amount) * part));
  }
  // An amount that fits in the weights never overfills one, or leaves too much for the rest.
  if (amount <= weights) {
    share = std::clamp(share, amount - std::min(amount, weights - weight), weight);
  }
  amount -= share;
  weights -= weight;
  return share;
}

using RowOfStack = absl::flat_hash_map<uint32_t, size_t>;  // for one process

struct SpanAreas {
  uint64_t start_ns = 0;
  uint64_t end_ns = 0;
  std::vector<Sum> columns;
  std::vector<Chart::Slice> others;
  Sum rest = 0;             // not in a column yet
  Sum smallest_listed = 0;  // no unlisted stack is likely to be larger
};

// Splits the spans of one process into columns: the bands, "other", and the stacks that the table
// leaves out.
class SpanSplitter {
 public:
  SpanSplitter(const proto::Process& process, const RowOfStack& rows, Chart& chart)
      : rows_(rows),
        chart_(chart),
        other_(chart.band_count),
        left_out_(other_ + 1),
        unplaced_(left_out_ + 1),
        stacks_(left_out_ + 1) {
    for (const proto::Usage& usage : process.usage()) {
      const Sum area = load(usage.byte_nanoseconds());
      if (area == 0) continue;
      const size_t column = column_of(row_of(usage.stack()));
      unplaced_[column] += area;
      ++stacks_[column];
    }
    uint64_t start_ns = process.start_ns();
    for (const proto::TimelineSpan& span : process.timeline()) {
      if (span.end_ns() <= start_ns) continue;
      add_span(span, start_ns);
      start_ns = span.end_ns();
    }
  }

  bool leaves_out_stacks() const { return stacks_[left_out_] > 0; }

  std::vector<SpanAreas> split() && {
    for (size_t column = 0; column < unplaced_.size(); ++column) {
      if (column == other_) continue;
      if (column < other_) chart_.placed_area += unplaced_[column];
      // First no more in a span than would have been listed there, then wherever there is room.
      place(column, [&](const SpanAreas& span) {
        const size_t stacks = stacks_[column];
        return span.smallest_listed > span.rest / stacks ? span.rest
                                                         : span.smallest_listed * stacks;
      });
      place(column, [](const SpanAreas& span) { return span.rest; });
      if (unplaced_[column] > 0) chart_.balanced = false;
    }
    Sum rest = 0;
    for (SpanAreas& span : spans_) {
      span.columns[other_] += span.rest;
      span.columns.pop_back();
      rest += span.rest;
    }
    if (rest != unplaced_[other_]) chart_.balanced = false;
    return std::move(spans_);
  }

 private:
  std::optional<size_t> row_of(uint32_t stack) const {
    const auto found = rows_.find(stack);
    if (found == rows_.end()) return {};
    return found->second;
  }

  size_t column_of(std::optional<size_t> row) const {
    return row ? std::min(*row, other_) : left_out_;
  }

  void add_span(const proto::TimelineSpan& recorded, uint64_t start_ns) {
    SpanAreas& span = spans_.emplace_back(SpanAreas{.start_ns = start_ns,
                                                    .end_ns = recorded.end_ns(),
                                                    .columns = std::vector<Sum>(unplaced_.size())});
    // No heap is larger than an address space, and within that no sum of areas overflows.
    span.rest =
        std::min(load(recorded.byte_nanoseconds()), Sum{INT64_MAX} * (span.end_ns - span.start_ns));
    span.smallest_listed = span.rest;
    for (const proto::TimelineSpan::Band& band : recorded.bands()) {
      const std::optional<size_t> row = row_of(band.stack());
      const size_t column = column_of(row);
      const Sum area = std::min({load(band.byte_nanoseconds()), span.rest, unplaced_[column]});
      if (area != load(band.byte_nanoseconds())) chart_.balanced = false;
      if (area == 0) continue;
      span.columns[column] += area;
      span.rest -= area;
      unplaced_[column] -= area;
      span.smallest_listed = std::min(span.smallest_listed, area);
      if (row && column == other_) span.others.push_back({*row, area});
    }
  }

  template <class Room>
  void place(size_t column, Room room_in) {
    if (unplaced_[column] == 0) return;
    Sum room = 0;
    for (const SpanAreas& span : spans_) room += room_in(span);
    Sum amount = std::min(unplaced_[column], room);
    unplaced_[column] -= amount;
    for (SpanAreas& span : spans_) {
      const Sum share = take_share(amount, room_in(span), room);
      span.columns[column] += share;
      span.rest -= share;
    }
  }

  const RowOfStack& rows_;
  Chart& chart_;
  size_t other_;
  size_t left_out_;
  std::vector<Sum> unplaced_;   // by column: its area that is in no span yet
  std::vector<size_t> stacks_;  // by column
  std::vector<SpanAreas> spans_;
};

// Where points meet: wherever spans do, or at evenly spread ones of those when they are too many.
std::vector<uint64_t> choose_edges(const Processes& processes, size_t max_points) {
  std::vector<uint64_t> all;
  for (const proto::Process* process : processes) {
    if (process->timeline().empty()) continue;
    all.push_back(process->start_ns());
    for (const auto& span : process->timeline()) all.push_back(span.end_ns());
  }
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  if (all.size() <= max_points + 1) return all;

  std::vector<uint64_t> edges{all.front()};
  const Sum length = all.back() - all.front();
  for (size_t i = 1; i <= max_points; ++i) {
    const auto wanted = static_cast<uint64_t>(all.front() + length * i / max_points);
    const uint64_t edge = *std::ranges::lower_bound(all, wanted);
    if (edge > edges.back()) edges.push_back(edge);
  }
  return edges;
}

// The points that share time with the half-open range.
std::span<Chart::Point> points_within(Chart& chart, uint64_t start_ns, uint64_t end_ns) {
  const auto first = std::ranges::upper_bound(chart.points, start_ns, {}, &Chart::Point::end_ns);
  const auto last = std::ranges::lower_bound(chart.points, end_ns, {}, &Chart::Point::start_ns);
  return {first, last};
}

void spread_span(SpanAreas& span, Chart& chart) {
  // Rows within "other" are spread apart from the rest of it, so that they never exceed it.
  for (const Chart::Slice& slice : span.others) span.columns.back() -= slice.area;
  for (Chart::Point& point : points_within(chart, span.start_ns, span.end_ns)) {
    const uint64_t from_ns = std::max(point.start_ns, span.start_ns);
    const uint64_t shared_ns = std::min(point.end_ns, span.end_ns) - from_ns;
    const auto move_to = [&](size_t band, Sum& area) {
      Sum left_ns = span.end_ns - from_ns;
      const Sum share = take_share(area, shared_ns, left_ns);
      point.bands[band] += share;
      point.area += share;
      return share;
    };
    for (size_t band = 0; band < span.columns.size(); ++band) move_to(band, span.columns[band]);
    for (Chart::Slice& slice : span.others) {
      point.others.push_back({slice.row, move_to(chart.band_count, slice.area)});
    }
  }
}

void add_levels(const proto::Process& process, Chart& chart) {
  uint64_t start_ns = process.start_ns();
  for (const proto::TimelineSpan& span : process.timeline()) {
    if (span.end_ns() <= start_ns) continue;
    for (Chart::Point& point : points_within(chart, start_ns, span.end_ns())) {
      if (point.end_ns > span.end_ns()) continue;
      point.resident_bytes += span.resident_bytes();
      point.mapped_bytes += span.mapped_bytes();
    }
    start_ns = span.end_ns();
  }
}

void add_maxima(const proto::Process& process, Chart& chart) {
  uint64_t start_ns = process.start_ns();
  for (const proto::TimelineSpan& span : process.timeline()) {
    if (span.end_ns() <= start_ns) continue;
    for (Chart::Point& point : points_within(chart, start_ns, span.end_ns())) {
      point.max_live_bytes = std::max<Sum>(point.max_live_bytes, span.max_live_bytes());
    }
    start_ns = span.end_ns();
  }
}

void rank_slices(std::vector<Chart::Slice>& slices) {
  absl::flat_hash_map<size_t, Sum> areas;
  for (const Chart::Slice& slice : slices) areas[slice.row] += slice.area;
  slices.clear();
  for (const auto& [row, area] : areas) {
    if (area > 0) slices.push_back({row, area});
  }
  std::ranges::sort(slices, [](const Chart::Slice& a, const Chart::Slice& b) {
    return a.area != b.area ? a.area > b.area : a.row < b.row;
  });
  slices.resize(std::min(slices.size(), kMaxOtherSlices));
}

}  // namespace

Chart build_chart(const Table& spacetime, size_t max_bands, size_t max_points) {
  Chart chart;
  absl::flat_hash_map<const proto::Process*, RowOfStack> rows;
  for (size_t index = 0; index < spacetime.rows.size(); ++index) {
    const Row& row = spacetime.rows[index];
    if (index < max_bands && row.figures.bytes > 0) ++chart.band_count;
    for (const Part& part : row.parts) rows[part.process][part.stack] = index;
  }

  const std::vector<uint64_t> edges = choose_edges(spacetime.processes, max_points);
  for (size_t i = 1; i < edges.size(); ++i) {
    chart.points.push_back({.start_ns = edges[i - 1],
                            .end_ns = edges[i],
                            .bands = std::vector<Sum>(chart.band_count + 1)});
  }

  for (const proto::Process* process : spacetime.processes) add_levels(*process, chart);
  Processes heaps;
  chart.has_maxima = true;
  for (const proto::Process* process : summed_in(spacetime.processes, View::kSpacetime)) {
    SpanSplitter splitter(*process, rows[process], chart);
    if (splitter.leaves_out_stacks()) chart.has_maxima = false;
    for (SpanAreas& span : std::move(splitter).split()) spread_span(span, chart);
    add_maxima(*process, chart);
    if (!rows[process].empty()) heaps.push_back(process);
  }
  // The programs that one process runs in turn never hold memory at once.
  for (const proto::Process* process : heaps) {
    if (process->pid() != heaps.front()->pid()) chart.has_maxima = false;
  }
  for (Chart::Point& point : chart.points) rank_slices(point.others);
  return chart;
}

}  // namespace alloctrace::report

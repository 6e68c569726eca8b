#include "daemon/model/growth.h"

#include <algorithm>
#include <array>
#include <span>

namespace alloctrace::model {
namespace {

using Point = GrowthWatch::Point;

constexpr size_t kQuarters = 4;
constexpr size_t kFewestPoints = 8;
constexpr size_t kStartUpPoints = 15;

Point lowest(std::span<const Point> points) { return std::ranges::min(points, {}, &Point::bytes); }

int64_t slope(Point from, Point to) {
  if (to.time_ns <= from.time_ns) return 0;
  const double rise = static_cast<double>(to.bytes) - static_cast<double>(from.bytes);
  return static_cast<int64_t>(rise * 1e9 / static_cast<double>(to.time_ns - from.time_ns));
}

}  // namespace

std::optional<size_t> GrowthWatch::Scale::add(Point point) {
  if (points.size() == kPointsPerWindow) {
    // A peak at start-up must not hide every later leak below it.
    if (added - kPointsPerWindow >= kStartUpPoints)
      highest_before = std::max(highest_before, points.front().bytes);
    points.erase(points.begin());
  }
  points.push_back(point);
  // The first mark waits for a few points, so that start-up is not counted as growth.
  const uint64_t number = added++ + kPointsPerWindow / 2 - kFewestPoints / 4;
  if (number % (kPointsPerWindow / 2) != 0) return std::nullopt;
  const size_t mark = number / (kPointsPerWindow / 2) % 2;
  marked_ns[mark] = point.time_ns;
  return mark;
}

// Rising: the floor of each quarter is well above that of the one before, and the last floor is
// above all that came before the second quarter. A sawtooth's ramp only regains old heights.
GrowthWatch::Verdict GrowthWatch::Scale::judge(uint64_t least_bytes) const {
  Verdict verdict;
  verdict.mark = marked_ns[0] == 0 || (marked_ns[1] != 0 && marked_ns[1] < marked_ns[0]) ? 1 : 0;
  verdict.since_ns = marked_ns[verdict.mark];
  if (points.empty()) return verdict;
  verdict.bytes_per_second = slope(points.front(), points.back());
  if (points.size() < kFewestPoints) return verdict;

  std::array<Point, kQuarters> floors;
  for (size_t i = 0; i < kQuarters; ++i) {
    floors[i] = lowest({points.data() + points.size() * i / kQuarters,
                        points.data() + points.size() * (i + 1) / kQuarters});
  }
  verdict.bytes_per_second = slope(floors.front(), floors.back());
  const auto first_quarter = std::span(points).first(points.size() / kQuarters);
  const uint64_t old_height =
      std::max(highest_before, std::ranges::max(first_quarter, {}, &Point::bytes).bytes);
  if (floors.back().bytes <= old_height) return verdict;
  const uint64_t rise = floors.back().bytes - floors.front().bytes;
  verdict.rising = points.back().bytes - floors.front().bytes >= least_bytes;
  for (size_t i = 1; i < kQuarters; ++i) {
    if (floors[i].bytes <= floors[i - 1].bytes + rise / 16) verdict.rising = false;
  }
  return verdict;
}

std::vector<size_t> GrowthWatch::add(Point point) {
  std::vector<size_t> marks;
  if (const auto mark = scales_[0].add(point)) marks.push_back(*mark);
  if (scales_[0].added % kPointsPerWindow != 0) return marks;
  if (const auto mark = scales_[1].add({point.time_ns, lowest(scales_[0].points).bytes})) {
    marks.push_back(2 + *mark);
  }
  return marks;
}

GrowthWatch::Verdict GrowthWatch::judge(uint64_t least_bytes) const {
  Verdict quick = scales_[0].judge(least_bytes);
  // A ramp is believed only after a whole window: every program grows as it starts.
  quick.rising = quick.rising && scales_[0].points.size() == kPointsPerWindow;
  Verdict slow = scales_[1].judge(least_bytes);
  slow.mark += 2;
  return slow.rising && !quick.rising ? slow : quick;
}

}  // namespace alloctrace::model

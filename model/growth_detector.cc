#include "model/growth_detector.h"

#include <algorithm>
#include <array>
#include <span>

namespace alloctrace::model {
namespace {

using Point = GrowthDetector::Point;

constexpr size_t kQuarters = 4;
constexpr size_t kFewestPoints = 8;
constexpr size_t kStartUpPoints = 15;

Point lowest(std::span<const Point> points) { return std::ranges::min(points, {}, &Point::bytes); }

int64_t slope(Point from, Point to) {
  if (to.time_ns <= from.time_ns) return 0;
  const double rise = static_cast<double>(to.bytes) - static_cast<double>(from.bytes);
  return static_cast<int64_t>(rise * 1e9 / static_cast<double>(to.time_ns - from.time_ns));
}

using Floors = std::array<Point, kQuarters>;

Floors floors_of(std::span<const Point> points) {
  Floors floors;
  for (size_t i = 0; i < kQuarters; ++i) {
    const size_t first = points.size() * i / kQuarters;
    floors[i] = lowest(points.subspan(first, points.size() * (i + 1) / kQuarters - first));
  }
  return floors;
}

// From the first floor to the last. A few points are split in halves instead of quarters.
int64_t rate_of(std::span<const Point> points) {
  if (points.size() < 2) return 0;
  if (points.size() < kFewestPoints) {
    return slope(lowest(points.first(points.size() / 2)), lowest(points.last(points.size() / 2)));
  }
  const Floors floors = floors_of(points);
  return slope(floors.front(), floors.back());
}

// A floor is the lowest point of a quarter. Each must be well above the one before.
bool is_climbing(const Floors& floors, Point newest, uint64_t least_bytes) {
  if (floors.back().bytes <= floors.front().bytes) return false;
  const uint64_t rise = floors.back().bytes - floors.front().bytes;
  for (size_t i = 1; i < kQuarters; ++i) {
    if (floors[i].bytes <= floors[i - 1].bytes + rise / 16) return false;
  }
  return newest.bytes - floors.front().bytes >= least_bytes;
}

}  // namespace

void GrowthDetector::Scale::follow_climb(uint64_t least_bytes) {
  const Point newest = points.back();
  if (newest.bytes < climb.undone_below || ++climb.pause > kPointsPerWindow / 2)
    climb = {.longest_before = std::max(climb.longest_before, climb.length)};
  if (points.size() < kFewestPoints || newest.bytes < least_bytes) return;
  const Floors floors = floors_of(points);
  if (!is_climbing(floors, newest, least_bytes)) return;
  ++climb.length;
  climb.pause = 0;
  climb.undone_below = (floors.front().bytes + floors.back().bytes) / 2;
}

std::optional<size_t> GrowthDetector::Scale::add(Point point, uint64_t least_bytes) {
  if (points.size() == kPointsPerWindow) {
    // A peak at start-up must not hide every later leak below it.
    if (added - kPointsPerWindow >= kStartUpPoints)
      highest_before = std::max(highest_before, points.front().bytes);
    points.erase(points.begin());
  }
  points.push_back(point);
  follow_climb(least_bytes);
  // The first mark waits for a few points, so that start-up is not counted as growth.
  const uint64_t number = added++ + kPointsPerWindow / 2 - kFewestPoints / 4;
  if (number % (kPointsPerWindow / 2) != 0) return std::nullopt;
  const size_t mark = number / (kPointsPerWindow / 2) % 2;
  marked_ns[mark] = point.time_ns;
  return mark;
}

// Start-up is taken to be the first half of what has been seen, up to kStartUpPoints.
std::span<const Point> GrowthDetector::Scale::points_after_start_up() const {
  const uint64_t later = added - std::min<uint64_t>(added / 2, kStartUpPoints);
  return std::span(points).last(std::min<uint64_t>(later, points.size()));
}

// A process is rising when its minimum usage goes up in each quarter of the window and either
// reaches a new high or has climbed for far longer than ever before. A sawtooth's ramp does
// neither.
GrowthDetector::Verdict GrowthDetector::Scale::evaluate(uint64_t least_bytes) const {
  Verdict verdict;
  verdict.mark = marked_ns[0] == 0 || (marked_ns[1] != 0 && marked_ns[1] < marked_ns[0]) ? 1 : 0;
  verdict.since_ns = marked_ns[verdict.mark];
  verdict.bytes_per_second = rate_of(points);
  if (points.size() < kFewestPoints) return verdict;

  const Floors floors = floors_of(points);
  const auto first_quarter = std::span(points).first(points.size() / kQuarters);
  const uint64_t old_height =
      std::max(highest_before, std::ranges::max(first_quarter, {}, &Point::bytes).bytes);
  const bool is_longest = climb.length >= 2 * climb.longest_before + kPointsPerWindow;
  verdict.rising = is_climbing(floors, points.back(), least_bytes) &&
                   (floors.back().bytes > old_height || is_longest);
  return verdict;
}

std::vector<size_t> GrowthDetector::add(Point point, uint64_t least_bytes) {
  std::vector<size_t> marks;
  if (const auto mark = scales_[0].add(point, least_bytes)) marks.push_back(*mark);
  if (scales_[0].added % kPointsPerWindow != 0) return marks;
  const Point floor{point.time_ns, lowest(scales_[0].points_after_start_up()).bytes};
  if (const auto mark = scales_[1].add(floor, least_bytes)) marks.push_back(2 + *mark);
  return marks;
}

GrowthDetector::Verdict GrowthDetector::evaluate(uint64_t least_bytes) const {
  Verdict quick = scales_[0].evaluate(least_bytes);
  // A ramp is believed only after a whole window: every program grows as it starts.
  quick.rising = quick.rising && scales_[0].points.size() == kPointsPerWindow;
  quick.bytes_per_second = rate_of(scales_[0].points_after_start_up());
  Verdict slow = scales_[1].evaluate(least_bytes);
  slow.mark += 2;
  return slow.rising && !quick.rising ? slow : quick;
}

}  // namespace alloctrace::model

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace alloctrace::model {

// Tells a process that keeps growing from one that swings. It looks at two scales: the points of
// one window, and the lowest point of each of the last 60 windows, in which a slow leak shows
// even under a large sawtooth.
class GrowthDetector {
 public:
  static constexpr size_t kPointsPerWindow = 60;

  struct Point {
    uint64_t time_ns = 0;
    uint64_t bytes = 0;
  };

  struct Verdict {
    bool rising = false;
    int64_t bytes_per_second = 0;  // without start-up
    size_t mark = 0;               // the stacks' growth is to be counted from this mark,
    uint64_t since_ns = 0;         // which was set at this time, or never (0)
  };

  // A mark saves each stack's resident size, to measure its growth from (StackRows::mark_growth).
  // Points should come at uneven times, or a sawtooth can beat against them and look like a ramp.
  // Returns the marks that are to be set now. Rising takes a rise of at least `least_bytes`.
  std::vector<size_t> add(Point point, uint64_t least_bytes);
  Verdict evaluate(uint64_t least_bytes) const;

  const std::vector<Point>& recent() const { return scales_[0].points; }

 private:
  // How long the floor has been climbing, in points, since it last gave way or came to rest.
  struct Climb {
    uint64_t length = 0;
    uint64_t pause = 0;
    uint64_t longest_before = 0;
    uint64_t undone_below = 0;  // in bytes
  };

  // Two marks are set in turn, each half a window, so one is always at least that old.
  struct Scale {
    std::optional<size_t> add(Point point, uint64_t least_bytes);
    void follow_climb(uint64_t least_bytes);
    Verdict evaluate(uint64_t least_bytes) const;
    std::span<const Point> points_after_start_up() const;

    std::vector<Point> points;
    uint64_t highest_before = 0;  // among the points that have left
    Climb climb;
    uint64_t added = 0;
    uint64_t marked_ns[2] = {};
  };

  Scale scales_[2];
};

}  // namespace alloctrace::model

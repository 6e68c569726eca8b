#pragma once

#include <cstdint>
#include <vector>

#include "report/table/table.h"

namespace alloctrace::report {

// The heap through time, split by the largest rows of a spacetime table. Areas are exact integers
// in byte-nanoseconds: those of a point sum to its `area`, and those of a band to its row's.
struct Chart {
  struct Slice {
    size_t row = 0;  // of the table
    Sum area = 0;
  };

  struct Point {
    uint64_t start_ns = 0;
    uint64_t end_ns = 0;
    Sum area = 0;
    std::vector<Sum> bands;  // by row, and then "other"

    // The rows in "other" that are known to have been large at this point, largest first.
    std::vector<Slice> others;

    Sum max_live_bytes = 0;  // only with has_maxima
    Sum resident_bytes = 0;  // at end_ns
    Sum mapped_bytes = 0;    // at end_ns
  };

  size_t band_count = 0;      // without "other"
  std::vector<Point> points;  // without gaps

  // The maxima of several processes, or of part of a heap, are not known.
  bool has_maxima = false;

  // A span records only its largest stacks. This much of the bands' area lay in the rest, and was
  // shared out among the spans that had room for it.
  Sum placed_area = 0;

  // False when the timeline and the stacks do not have the same area, as in no sound recording.
  bool balanced = true;
};

// `spacetime` is in bytes, and has no base.
Chart build_chart(const Table& spacetime, size_t max_bands, size_t max_points);

}  // namespace alloctrace::report

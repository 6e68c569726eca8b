#pragma once

#include <cstddef>
#include <cstdint>

namespace alloctrace::model {

struct TimelineShape {
  size_t spans = 256;  // even
  size_t bands = 48;   // in each span
  uint64_t first_width_ns = 500'000;
};

// Each bound has a counter or a marked stack in the recording.
struct Limits {
  size_t processes = 200'000;
  size_t stacks = 2'000'000;
  size_t rows = 8'000'000;       // pairs of process and stack
  size_t entries = 100'000'000;  // live blocks, mappings and page samples of one process
  TimelineShape timeline;
};

}  // namespace alloctrace::model

#pragma once

#include <vector>

#include "base/addresses.h"

namespace alloctrace {

// A half-open range of a process's addresses.
struct Extent {
  RuntimeAddress start;
  RuntimeAddress end;
};

// For extents that come in order: one that adjoins the last is merged into it.
inline void append_extent(std::vector<Extent>& extents, Extent next) {
  if (!extents.empty() && extents.back().end == next.start) {
    extents.back().end = next.end;
  } else {
    extents.push_back(next);
  }
}

}  // namespace alloctrace

// Turns a position in a script into a line. V8 finds a script's line ends only when it needs them
// itself, so they are taken from the source.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "symbolizer/runtimes/v8_heap.h"

namespace alloctrace::symbolizer {

class V8Lines {
 public:
  // 0 when unknown.
  uint32_t line_at(const V8Heap& heap, uint64_t script, int32_t character);

 private:
  struct Source {
    uint32_t characters = 0;            // that were read
    std::vector<uint32_t> line_starts;  // but the first
  };

  static std::optional<Source> read_source(const V8Heap& heap, uint64_t string);

  // By the script's address and ID. Each isolate counts its IDs by itself.
  absl::flat_hash_map<std::pair<uint64_t, int32_t>, Source> sources_;
  size_t lines_ = 0;
};

}  // namespace alloctrace::symbolizer

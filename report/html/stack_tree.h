#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string_view>
#include <tuple>
#include <vector>

#include "report/table/table.h"

namespace alloctrace::report {

// Every stack on the page as one tree, so that stacks share their callers and tables share their
// stacks. A stack is known by its innermost node. Node 0 is the root, and parents come first.
class StackTree {
 public:
  struct Node {
    uint32_t parent = 0;
    uint32_t frame = 0;
  };

  StackTree(const proto::Recording& recording, const DisplayStacks& stacks);

  uint32_t add(const Row& row) { return add_recorded(row.largest_part().stack); }
  uint32_t add_recorded(uint32_t stack);

  // Stands for the stacks that are too small to be listed.
  uint32_t other() const { return other_; }

  const std::vector<Node>& nodes() const { return nodes_; }
  // Only those in use. Labels from 0 to the number of display frames keep their meaning.
  const std::vector<DisplayFrame>& frames() const { return frames_; }
  std::string_view module_of(size_t frame) const;

 private:
  // Calls from one line are one frame, in a recording and in its base.
  using FrameKey = std::tuple<uint32_t, std::string_view, uint32_t, std::string_view>;

  uint32_t add_frame(const DisplayFrame& frame);
  uint32_t child(uint32_t parent, uint32_t frame);

  const DisplayStacks& stacks_;
  std::vector<Node> nodes_;
  std::vector<DisplayFrame> frames_;
  absl::flat_hash_map<FrameKey, uint32_t> known_frames_;
  std::vector<uint32_t> frame_of_display_;  // 0 until it is used
  std::vector<uint32_t> node_of_stack_;     // likewise
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> children_;
  uint32_t other_;
};

}  // namespace alloctrace::report

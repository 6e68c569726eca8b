#include "report/html/stack_tree.h"

namespace alloctrace::report {
namespace {

constexpr uint32_t kTruncatedFrame = 0;
constexpr uint32_t kOtherFrame = 1;

}  // namespace

StackTree::StackTree(const proto::Recording& recording, const DisplayStacks& stacks)
    : stacks_(stacks),
      nodes_(1),
      frames_{{.name = kTruncated, .label = 0},
              {.name = "[other stacks]", .label = static_cast<uint32_t>(stacks.frame_count() + 1)}},
      frame_of_display_(stacks.frame_count()),
      node_of_stack_(recording.stacks().size() + 1),
      other_(child(0, kOtherFrame)) {}

uint32_t StackTree::add_recorded(uint32_t stack) {
  uint32_t& node = node_of_stack_[stack];
  if (node != 0) return node;
  const DisplayStack shown = stacks_.stack(stack);
  if (shown.truncated || shown.frames.empty()) node = child(0, kTruncatedFrame);
  for (size_t depth = shown.frames.size(); depth-- > 0;) {
    uint32_t& frame = frame_of_display_[shown.frames[depth]];
    if (frame == 0) frame = add_frame(stacks_.frame(shown.frames[depth]));
    node = child(node, frame);
  }
  return node;
}

std::string_view StackTree::module_of(size_t frame) const {
  if (frame <= kOtherFrame) return {};
  return stacks_.module(frames_[frame]).path();
}

uint32_t StackTree::add_frame(const DisplayFrame& frame) {
  const auto [entry, added] = known_frames_.try_emplace(
      {frame.label, frame.file, frame.line, stacks_.module(frame).path()}, frames_.size());
  if (added) frames_.push_back(frame);
  return entry->second;
}

uint32_t StackTree::child(uint32_t parent, uint32_t frame) {
  const auto [entry, added] = children_.try_emplace({parent, frame}, nodes_.size());
  if (added) nodes_.push_back({parent, frame});
  return entry->second;
}

}  // namespace alloctrace::report

// Which frames of a stack to show when there is room for only a few.
#include <algorithm>
#include <set>

#include "report/function_names.h"
#include "report/table/frame_origin.h"
#include "report/text/sections.h"

namespace alloctrace::report {
namespace {

class FrameChooser {
 public:
  FrameChooser(const Table& table, const Row& row, size_t count)
      : table_(table), row_(row), end_(table.stacks.significant_depth(row.stack)), count_(count) {}

  std::vector<size_t> choose(size_t divergence) {
    add_first(1, [&](size_t depth) { return !in_runtime(depth); });
    const bool only_runtime = chosen_.empty();
    if (divergence > 0 && divergence < end_) add(divergence);
    add_first(1, [&](size_t depth) { return in_program(depth); });
    // In a run of the runtime's frames, only the one that the program called is informative. In a
    // recursion, only the first is.
    const auto informs = [&](size_t depth) {
      const bool repeated = depth > 0 && frame(depth).label == frame(depth - 1).label;
      const bool inside = in_runtime(depth) && depth + 1 < end_ && in_runtime(depth + 1);
      return !repeated && (only_runtime || !inside);
    };
    const auto names = [&](size_t depth) { return frame(depth).named && informs(depth); };
    add_first(1, names);
    add_first(count_, [&](size_t depth) { return names(depth) && in_program(depth); });
    add_first(count_, names);
    add_first(count_, informs);
    if (end_ <= count_ || chosen_.size() < 2) add_first(count_, [](size_t) { return true; });
    return {chosen_.begin(), chosen_.end()};
  }

 private:
  const DisplayFrame& frame(size_t depth) const {
    return table_.stacks.frame(row_.stack.frames[depth]);
  }

  bool in_runtime(size_t depth) const {
    return origin_of(table_, row_, depth) == FrameOrigin::kRuntime;
  }

  bool in_program(size_t depth) const {
    return origin_of(table_, row_, depth) == FrameOrigin::kProgram;
  }

  void add(size_t depth) {
    if (chosen_.size() < count_) chosen_.insert(depth);
  }

  template <class Matches>
  void add_first(size_t most, Matches matches) {
    for (size_t depth = 0; depth < end_ && most > 0 && chosen_.size() < count_; ++depth) {
      if (!matches(depth)) continue;
      add(depth);
      --most;
    }
  }

  const Table& table_;
  const Row& row_;
  size_t end_;
  size_t count_;
  std::set<size_t> chosen_;
};

std::set<uint32_t> labels_at(const Table& table, const Row& row,
                             const std::vector<size_t>& depths) {
  std::set<uint32_t> labels;
  for (const size_t depth : depths)
    labels.insert(table.stacks.frame(row.stack.frames[depth]).label);
  return labels;
}

}  // namespace

std::vector<size_t> choose_frames(const Table& table, const Row& row, size_t count,
                                  size_t divergence) {
  std::vector<size_t> depths = FrameChooser(table, row, count).choose(divergence);
  std::set<uint32_t> shown = labels_at(table, row, depths);
  for (size_t depth = 0; depth < row.stack.frames.size(); ++depth) {
    const uint32_t frame = row.stack.frames[depth];
    if (table.stacks.is_focused(frame) && shown.insert(table.stacks.frame(frame).label).second)
      depths.push_back(depth);
  }
  std::ranges::sort(depths);
  return depths;
}

std::vector<std::string> other_own_functions(const Table& table, const Row& row,
                                             const std::vector<size_t>& depths) {
  constexpr size_t kNameColumns = 48;
  std::set<uint32_t> shown = labels_at(table, row, depths);
  std::vector<std::string> names;
  for (size_t depth = 0, end = table.stacks.significant_depth(row.stack); depth < end; ++depth) {
    const DisplayFrame& frame = table.stacks.frame(row.stack.frames[depth]);
    if (frame.named && origin_of(table, row, depth) == FrameOrigin::kProgram &&
        shown.insert(frame.label).second) {
      names.push_back(shorten_function(without_signature(frame.name), kNameColumns));
    }
  }
  return names;
}

std::string one_line_stack(const Table& table, const Row& row, size_t columns) {
  constexpr size_t kFrames = 3;
  std::string text;
  size_t next = 0;
  for (const size_t depth : choose_frames(table, row, kFrames, 0)) {
    if (!text.empty()) text += depth == next ? " < " : " < ... < ";
    text += shorten_function(table.stacks.frame(row.stack.frames[depth]).name, columns / 2);
    next = depth + 1;
  }
  return text.empty() ? std::string(kTruncated) : shorten(text, columns);
}

}  // namespace alloctrace::report

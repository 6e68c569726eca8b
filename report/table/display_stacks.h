#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "report/allocator_names.h"
#include "report/report.h"

namespace alloctrace::report {

inline constexpr std::string_view kTruncated = "[truncated]";

// One line of a displayed stack. A recorded frame has one for each inlined call and one for itself.
struct DisplayFrame {
  std::string_view name;  // the function, or module+0xOFFSET
  std::string_view file;  // empty when unknown
  uint32_t line = 0;
  uint32_t frame = 0;  // index into the recording's frames
  // Equal for frames that read the same in folded output, and ordered as they read. Never 0.
  uint32_t label = 0;
  bool named = false;
  bool inlined = false;  // into the next display frame
  // Python, Java or JavaScript. Names such as <module> say little, so its label has its line too.
  bool is_managed = false;
};

struct DisplayStack {
  std::vector<uint32_t> frames;  // for DisplayStacks::frame(), innermost first
  size_t hidden = 0;             // the allocator's and the interpreter's frames that were left out
  bool truncated = false;
  std::string_view entry_point;  // the allocator function that was called; empty when unknown
};

// Turns recorded stacks into what every format shows. It refers to the recording.
class DisplayStacks {
 public:
  // The options have passed check_patterns().
  DisplayStacks(const proto::Recording& recording, const Options& options);
  DisplayStacks(const DisplayStacks&) = delete;
  DisplayStacks& operator=(const DisplayStacks&) = delete;

  // With --group-by, the one frame that stands for the group.
  // A loop over many stacks saves time by handing in the last as `spare`.
  DisplayStack stack(uint32_t index, DisplayStack spare = {}) const;
  DisplayStack ungrouped_stack(uint32_t index, DisplayStack spare = {}) const;
  bool passes_filters(uint32_t index) const;
  size_t recorded_depth(uint32_t index) const;  // with the allocator's frames

  // How many innermost frames are worth showing. What calls `main` is the same in every program.
  size_t significant_depth(const DisplayStack& stack) const;

  Grouping grouping() const { return grouping_; }
  bool is_focused(uint32_t frame) const { return frame < marks_.size() && marks_[frame].focused; }
  // Whether the frame is in libc, the loader or a language's standard library.
  bool is_in_runtime(uint32_t frame) const;
  // Whether it is an interpreter's loop, which stands for functions that it does not name.
  bool hides_functions(uint32_t frame) const { return frame < marks_.size() && marks_[frame].loop; }
  // The innermost frame of Python, Java or JavaScript, outside the standard library if any is.
  std::optional<size_t> managed_site(const DisplayStack& stack) const;
  bool has_filters() const { return has_focus_ || has_ignore_; }
  // The names from --alloc-fn that no frame has.
  const std::vector<std::string>& unknown_functions() const { return unknown_functions_; }

  const DisplayFrame& frame(uint32_t index) const { return frames_[index]; }
  const proto::Frame& recorded(const DisplayFrame& frame) const {
    return recording_.frames(static_cast<int>(frame.frame));
  }
  const proto::Module& module(const DisplayFrame& frame) const {
    return recording_.modules(static_cast<int>(recorded(frame).module()));
  }
  size_t frame_count() const { return frames_.size(); }

 private:
  void add_frames(const proto::Frame& frame, uint32_t index);
  void assign_labels(bool lines);
  void add_group_frames();
  void mark_names(const Options& options);
  void mark_shared_wrappers();

  // What a frame's name says of it.
  struct Marks {
    bool entry_point : 1 = false;
    bool in_allocator : 1 = false;
    bool leaf : 1 = false;  // a mapping call, memset and the like
    bool wrapper : 1 = false;
    bool allocator_function : 1 = false;  // from --alloc-fn
    bool focused : 1 = false;
    bool ignored : 1 = false;
    bool in_interpreter : 1 = false;  // the file of a language runtime
    bool loop : 1 = false;
    ThinWrapper thin = ThinWrapper::kNo;
  };

  DisplayStack recorded_stack(uint32_t index, DisplayStack spare = {}) const;
  void fold_interpreter(DisplayStack& stack, size_t first) const;
  size_t count_allocator_frames(const DisplayStack& stack) const;
  size_t past_wrappers(const DisplayStack& stack, size_t depth) const;
  size_t past_thin_wrappers(const DisplayStack& stack, size_t depth) const;

  const proto::Recording& recording_;
  bool keep_allocator_frames_;
  bool folds_interpreter_;
  bool has_managed_frames_ = false;
  bool has_focus_;
  bool has_ignore_;
  Grouping grouping_;
  std::vector<std::string_view> module_names_;
  std::vector<DisplayFrame> frames_;
  std::vector<uint32_t> first_frame_;                    // of each recorded frame, and then the end
  std::deque<std::string> addresses_;                    // the names of unnamed frames
  std::vector<Marks> marks_;                             // of each frame that is not a group's
  mutable std::vector<std::optional<bool>> in_runtime_;  // slow to tell, and asked of few
  std::vector<std::string> unknown_functions_;
};

// One index past a recording's stacks stands for memory whose stacks are not known. It has no
// frames.
inline uint32_t unknown_stack(const proto::Recording& recording) { return recording.stacks_size(); }
inline const proto::Stack& stack_at(const proto::Recording& recording, uint32_t index) {
  return index == unknown_stack(recording) ? proto::Stack::default_instance()
                                           : recording.stacks(static_cast<int>(index));
}

// Whether --focus and --ignore can be used. An error names the flag and the fault.
Status check_patterns(const Options& options);

// `text` with ':' for each ';', which separates frames in folded output.
std::string without_semicolons(std::string_view text);

}  // namespace alloctrace::report

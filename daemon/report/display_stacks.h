#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/report/report.h"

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
};

struct DisplayStack {
  std::vector<uint32_t> frames;  // for DisplayStacks::frame(), innermost first
  size_t hidden = 0;             // allocator frames that were left out
  bool truncated = false;
  std::string_view entry_point;  // the allocator function that was called; empty when unknown
};

// Turns recorded stacks into what every format shows. It refers to the recording.
class DisplayStacks {
 public:
  DisplayStacks(const proto::Recording& recording, const Options& options);
  DisplayStacks(const DisplayStacks&) = delete;
  DisplayStacks& operator=(const DisplayStacks&) = delete;

  DisplayStack stack(uint32_t index) const;
  const DisplayFrame& frame(uint32_t index) const { return frames_[index]; }
  size_t frame_count() const { return frames_.size(); }

 private:
  void add_frames(const proto::Frame& frame, uint32_t index);
  void assign_labels(bool lines);
  bool is_wrapper(const DisplayFrame& frame) const;

  enum class Wrapper : uint8_t { kNotAsked, kYes, kNo };

  const proto::Recording& recording_;
  bool keep_allocator_frames_;
  std::vector<DisplayFrame> frames_;
  std::vector<uint32_t> first_frame_;      // of each recorded frame, and then the end
  std::deque<std::string> addresses_;      // the names of unnamed frames
  mutable std::vector<Wrapper> wrappers_;  // by label
};

// `text` with ':' for each ';', which separates frames in folded output.
std::string without_semicolons(std::string_view text);

}  // namespace alloctrace::report

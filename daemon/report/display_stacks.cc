#include "daemon/report/display_stacks.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "daemon/report/function_names.h"

namespace alloctrace::report {
namespace {

// Numbers texts in alphabetical order. Frames share their texts, which may be long, so they are
// told apart by address and each is read only once.
class TextOrder {
 public:
  void add(std::string_view text) {
    if (ranks_.try_emplace(text.data(), 0).second) {
      texts_.emplace_back(without_semicolons(text), text.data());
    }
  }

  void sort() {
    std::sort(texts_.begin(), texts_.end());
    uint32_t rank = 0;
    for (size_t i = 0; i < texts_.size(); ++i) {
      if (i > 0 && texts_[i].first != texts_[i - 1].first) ++rank;
      ranks_[texts_[i].second] = rank;
    }
  }

  uint32_t rank(std::string_view text) const { return ranks_.at(text.data()); }

 private:
  absl::flat_hash_map<const void*, uint32_t> ranks_;
  std::vector<std::pair<std::string, const void*>> texts_;
};

std::string address_name(const proto::Recording& recording, const proto::Frame& frame) {
  constexpr size_t kLongestFileName = 255;
  return fmt::format("{}+{:#x}",
                     shorten(base_name(recording.modules(frame.module()).path()), kLongestFileName),
                     frame.has_elf_address() ? frame.elf_address() : frame.file_offset());
}

}  // namespace

DisplayStacks::DisplayStacks(const proto::Recording& recording, const Options& options)
    : recording_(recording), keep_allocator_frames_(options.allocator_frames) {
  for (int index = 0; index < recording.frames_size(); ++index) {
    first_frame_.push_back(static_cast<uint32_t>(frames_.size()));
    add_frames(recording.frames(index), static_cast<uint32_t>(index));
  }
  first_frame_.push_back(static_cast<uint32_t>(frames_.size()));
  assign_labels(options.lines);
  wrappers_.resize(frames_.size() + 1);
}

void DisplayStacks::add_frames(const proto::Frame& frame, uint32_t index) {
  const size_t first = frames_.size();
  for (const proto::Location& location : frame.locations()) {
    const std::string& name = recording_.strings(location.function());
    const std::string& file = recording_.strings(location.file());
    frames_.push_back({.name = name,
                       .file = file,
                       .line = file.empty() ? 0 : location.line(),
                       .frame = index,
                       .named = !name.empty(),
                       .inlined = true});
  }
  if (frame.locations().empty()) frames_.push_back({.frame = index});
  frames_.back().inlined = false;
  for (size_t i = first; i < frames_.size(); ++i) {
    if (frames_[i].named) continue;
    frames_[i].name = addresses_.emplace_back(address_name(recording_, frame));
  }
}

void DisplayStacks::assign_labels(bool lines) {
  TextOrder order;
  for (const DisplayFrame& frame : frames_) {
    order.add(frame.name);
    if (lines) order.add(frame.file);
  }
  order.sort();

  using Key = std::array<uint32_t, 3>;
  std::vector<std::pair<Key, DisplayFrame*>> keyed;
  keyed.reserve(frames_.size());
  for (DisplayFrame& frame : frames_) {
    keyed.emplace_back(
        Key{order.rank(frame.name), lines ? order.rank(frame.file) : 0, lines ? frame.line : 0},
        &frame);
  }
  std::sort(keyed.begin(), keyed.end());
  uint32_t label = 0;
  for (size_t i = 0; i < keyed.size(); ++i) {
    if (i == 0 || keyed[i].first != keyed[i - 1].first) ++label;
    keyed[i].second->label = label;
  }
}

bool DisplayStacks::is_wrapper(const DisplayFrame& frame) const {
  Wrapper& known = wrappers_[frame.label];
  if (known == Wrapper::kNotAsked) {
    known = frame.named && is_allocator_wrapper(frame.name) ? Wrapper::kYes : Wrapper::kNo;
  }
  return known == Wrapper::kYes;
}

DisplayStack DisplayStacks::stack(uint32_t index) const {
  const proto::Stack& recorded = recording_.stacks(index);
  DisplayStack shown;
  shown.truncated = recorded.end() != proto::Stack::END_ROOT || recorded.frames().empty();
  shown.frames.reserve(recorded.frames().size());
  size_t hidden = 0;
  uint32_t depth = 0;
  for (const uint32_t frame : recorded.frames()) {
    for (uint32_t i = first_frame_[frame]; i < first_frame_[frame + 1]; ++i) {
      shown.frames.push_back(i);
    }
    if (++depth == recorded.allocator_frames()) hidden = shown.frames.size();
  }
  if (hidden == 0) {
    // The program made the system call itself, and the stack begins in libc's wrapper.
    while (hidden < shown.frames.size() && is_mapping_call(frames_[shown.frames[hidden]].name)) {
      ++hidden;
    }
  }
  if (hidden > 0) {
    const DisplayFrame& entry = frames_[shown.frames[hidden - 1]];
    if (entry.named) shown.entry_point = public_name(entry.name);
  }
  if (keep_allocator_frames_ || shown.frames.empty()) return shown;

  while (hidden < shown.frames.size() && is_wrapper(frames_[shown.frames[hidden]])) ++hidden;
  hidden = std::min(hidden, shown.frames.size() - 1);
  shown.hidden = hidden;
  shown.frames.erase(shown.frames.begin(), shown.frames.begin() + static_cast<ptrdiff_t>(hidden));
  return shown;
}

std::string without_semicolons(std::string_view text) {
  std::string result(text);
  std::ranges::replace(result, ';', ':');
  return result;
}

}  // namespace alloctrace::report

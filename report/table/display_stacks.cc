#include "report/table/display_stacks.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/text.h"
#include "report/function_names.h"
#include "report/table/module_names.h"

namespace alloctrace::report {
namespace {

constexpr size_t kDeepestAllocator = 32;  // Go's, on its way to mmap
constexpr size_t kMostHelpers = 3;        // between a thin wrapper and the allocator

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

std::string address_name(std::string_view module, const proto::Frame& frame) {
  constexpr size_t kLongestFileName = 255;
  return fmt::format("{}+{:#x}", shorten_distinctly(module, kLongestFileName),
                     frame.has_elf_address() ? frame.elf_address() : frame.file_offset());
}

RE2::Options pattern_options() {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_never_capture(true);
  return options;
}

// RE2 needs time in proportion to the text multiplied by the size of the compiled pattern.
Status check_pattern(std::string_view flag, const std::optional<std::string>& pattern) {
  constexpr size_t kMaxPatternBytes = 4096;
  constexpr int kMaxInstructions = 10'000;
  if (!pattern) return {};
  if (pattern->empty()) return fail(ErrorKind::kInvalid, "the pattern of {} is empty", flag);
  if (pattern->size() > kMaxPatternBytes) {
    return fail(ErrorKind::kLimit, "the pattern of {} is longer than the limit of {} bytes", flag,
                kMaxPatternBytes);
  }
  const RE2 compiled(*pattern, pattern_options());
  if (compiled.error_code() == RE2::ErrorPatternTooLarge ||
      compiled.ProgramSize() > kMaxInstructions) {
    return fail(ErrorKind::kLimit, "the pattern of {} is too complex; use smaller repeat counts",
                flag);
  }
  if (compiled.ok()) return {};
  return fail(ErrorKind::kInvalid,
              "the pattern of {}, '{}', is not a regular expression: {}; put \\ before a character "
              "to take it literally",
              flag, printable(*pattern), printable(compiled.error()));
}

}  // namespace

DisplayStacks::DisplayStacks(const proto::Recording& recording, const Options& options)
    : recording_(recording),
      keep_allocator_frames_(options.allocator_frames),
      folds_interpreter_(!options.interpreter_frames),
      has_focus_(options.focus.has_value()),
      has_ignore_(options.ignore.has_value()),
      grouping_(options.grouping),
      module_names_(
          module_names(recording, options.base != nullptr ? options.base->modules_size() : 0)) {
  for (int index = 0; index < recording.frames_size(); ++index) {
    first_frame_.push_back(static_cast<uint32_t>(frames_.size()));
    add_frames(recording.frames(index), static_cast<uint32_t>(index));
  }
  first_frame_.push_back(static_cast<uint32_t>(frames_.size()));
  mark_names(options);
  mark_shared_wrappers();
  if (grouping_ != Grouping::kStack) add_group_frames();
  assign_labels(options.lines);
}

void DisplayStacks::add_frames(const proto::Frame& frame, uint32_t index) {
  const size_t first = frames_.size();
  for (const proto::Location& location : frame.locations()) {
    const std::string_view name = without_internal_prefix(recording_.strings(location.function()));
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
  const bool is_managed = module(frames_.back()).kind() == proto::Module::KIND_RUNTIME;
  has_managed_frames_ |= is_managed;
  // Its offset would only tell stacks apart that read the same.
  std::string_view address = is_managed ? module_names_[frame.module()] : "";
  for (size_t i = first; i < frames_.size(); ++i) {
    frames_[i].is_managed = is_managed;
    if (frames_[i].named) continue;
    if (address.empty())
      address = addresses_.emplace_back(address_name(module_names_[frame.module()], frame));
    frames_[i].name = address;
  }
}

void DisplayStacks::assign_labels(bool lines) {
  const auto has_line = [&](const DisplayFrame& frame) { return lines || frame.is_managed; };
  TextOrder order;
  for (const DisplayFrame& frame : frames_) {
    order.add(frame.name);
    if (has_line(frame)) order.add(frame.file);
  }
  order.sort();

  using Key = std::array<uint32_t, 3>;
  std::vector<std::pair<Key, DisplayFrame*>> keyed;
  keyed.reserve(frames_.size());
  for (DisplayFrame& frame : frames_) {
    const uint32_t name = order.rank(frame.name);
    keyed.emplace_back(has_line(frame) ? Key{name, order.rank(frame.file), frame.line} : Key{name},
                       &frame);
  }
  std::sort(keyed.begin(), keyed.end());
  uint32_t label = 0;
  for (size_t i = 0; i < keyed.size(); ++i) {
    if (i == 0 || keyed[i].first != keyed[i - 1].first) ++label;
    keyed[i].second->label = label;
  }
}

// Frame `i` is shown as frame `marks_.size() + i`.
void DisplayStacks::add_group_frames() {
  for (size_t i = 0; i < marks_.size(); ++i) {
    DisplayFrame group = frames_[i];
    group.inlined = false;
    if (grouping_ == Grouping::kModule) {
      const std::string_view name = group.is_managed && !group.file.empty()
                                        ? group.file
                                        : module_names_[recorded(group).module()];
      group = {.name = name.empty() ? "[unknown]" : name, .frame = group.frame, .named = true};
    }
    if (grouping_ == Grouping::kFunction && group.is_managed) group.line = 0;
    frames_.push_back(group);
  }
}

void DisplayStacks::mark_names(const Options& options) {
  const RE2 focus(options.focus.value_or(""), pattern_options());
  const RE2 ignore(options.ignore.value_or(""), pattern_options());
  const std::vector<std::string>& functions = options.allocator_functions;
  absl::flat_hash_map<std::string_view, bool> is_found;
  for (const std::string& function : functions) is_found[function] = false;
  const auto is_listed = [&](std::string_view name) {
    const auto entry = is_found.find(name);
    if (entry != is_found.end()) entry->second = true;
    return entry != is_found.end();
  };

  std::vector<Marks> file_marks;
  for (const proto::Module& module : recording_.modules()) {
    const std::string_view file = base_name(module.path());
    file_marks.push_back({.in_allocator = is_allocator_module(file),
                          .wrapper = file == "liballoctrace.so" || file == "memfd:alloctrace-hooks",
                          .in_interpreter = !module.runtime().empty()});
  }
  // A script's `free` is no allocator's, and its file is as good a name as its function.
  const auto managed_marks = [&](const DisplayFrame& frame, Marks of_name) {
    const re2::StringPiece file(frame.file.data(), frame.file.size());
    return Marks{.allocator_function = of_name.allocator_function,
                 .focused = of_name.focused || (has_focus_ && RE2::PartialMatch(file, focus)),
                 .ignored = of_name.ignored || (has_ignore_ && RE2::PartialMatch(file, ignore))};
  };
  absl::flat_hash_map<const void*, Marks> known;  // frames share their texts
  marks_.reserve(frames_.size());
  for (const DisplayFrame& frame : frames_) {
    const std::string_view name = frame.name;
    const auto [entry, added] = known.try_emplace(name.data());
    if (added) {
      const re2::StringPiece text(name.data(), name.size());
      entry->second = {.entry_point = is_allocator_entry_point(name),
                       .in_allocator = is_allocator_internal(name),
                       .leaf = is_mapping_call(name) || is_memory_routine(name),
                       .wrapper = is_allocator_wrapper(name),
                       .allocator_function =
                           !functions.empty() && (is_listed(name) || is_listed(bare_name(name))),
                       .focused = has_focus_ && RE2::PartialMatch(text, focus),
                       .ignored = has_ignore_ && RE2::PartialMatch(text, ignore),
                       .loop = is_interpreter_loop(name),
                       .thin = frame.named ? as_thin_wrapper(name) : ThinWrapper::kNo};
    }
    marks_.push_back(entry->second);
    const Marks of_file = file_marks[recorded(frame).module()];
    marks_.back().wrapper |= of_file.wrapper;
    marks_.back().in_allocator |= of_file.in_allocator;
    marks_.back().in_interpreter = of_file.in_interpreter;
    if (frame.is_managed) marks_.back() = managed_marks(frame, entry->second);
  }
  for (const std::string& function : functions) {
    if (!std::exchange(is_found[function], true)) unknown_functions_.push_back(printable(function));
  }
}

void DisplayStacks::mark_shared_wrappers() {
  const auto is_candidate = [](Marks marks) {
    return marks.thin == ThinWrapper::kIfShared && !marks.entry_point && !marks.in_allocator;
  };
  if (std::ranges::none_of(marks_, is_candidate)) return;
  absl::flat_hash_map<std::string_view, std::string_view> first_caller;
  absl::flat_hash_set<std::string_view> shared;
  for (const proto::Stack& stack : recording_.stacks()) {
    const DisplayFrame* callee = nullptr;
    const std::span frames(stack.frames().data(), stack.frames().size());
    const size_t depth = stack.allocator_frames() != 0 ? stack.allocator_frames() + kMostHelpers + 2
                                                       : kDeepestAllocator;
    for (const uint32_t frame : frames.first(std::min(frames.size(), depth))) {
      for (uint32_t i = first_frame_[frame]; i < first_frame_[frame + 1]; ++i) {
        const std::string_view caller = frames_[i].name;
        if (callee != nullptr && caller != callee->name &&
            first_caller.try_emplace(callee->name, caller).first->second != caller) {
          shared.insert(callee->name);
        }
        callee = is_candidate(marks_[i]) ? &frames_[i] : nullptr;
      }
    }
  }
  for (size_t i = 0; i < marks_.size(); ++i) {
    if (is_candidate(marks_[i]) && shared.contains(frames_[i].name))
      marks_[i].thin = ThinWrapper::kYes;
  }
}

// For a stack from a page fault or a system call, where no probe marked the allocator's entry.
size_t DisplayStacks::count_allocator_frames(const DisplayStack& stack) const {
  for (size_t depth = std::min(stack.frames.size(), kDeepestAllocator); depth > 0; --depth) {
    const Marks marks = marks_[stack.frames[depth - 1]];
    if (marks.entry_point || marks.in_allocator) return depth;
  }
  size_t depth = 0;
  // A 32-bit libc enters the kernel through the vDSO, by way of a helper that has no symbol.
  for (size_t i = 1; i < std::min<size_t>(stack.frames.size(), 3); ++i) {
    if (module(frames_[stack.frames[0]]).kind() != proto::Module::KIND_VDSO) break;
    if (marks_[stack.frames[i]].leaf) depth = i;
  }
  while (depth < stack.frames.size() && marks_[stack.frames[depth]].leaf) ++depth;
  return depth;
}

size_t DisplayStacks::past_wrappers(const DisplayStack& stack, size_t depth) const {
  while (depth < stack.frames.size() && marks_[stack.frames[depth]].wrapper) ++depth;
  return depth;
}

// A wrapper may reach the allocator through a few helpers, which have no names in a stripped file.
size_t DisplayStacks::past_thin_wrappers(const DisplayStack& stack, size_t depth) const {
  for (size_t next = depth; next + 1 < stack.frames.size() && next <= depth + kMostHelpers;
       ++next) {
    const DisplayFrame& frame = frames_[stack.frames[next]];
    const Marks marks = marks_[stack.frames[next]];
    if (marks.focused || (frame.named && marks.thin == ThinWrapper::kNo)) break;
    if (marks.thin == ThinWrapper::kYes) depth = next + 1;
  }
  return depth;
}

// With every frame. The first `hidden` are the allocator's.
DisplayStack DisplayStacks::recorded_stack(uint32_t index, DisplayStack spare) const {
  const proto::Stack& recorded = stack_at(recording_, index);
  DisplayStack shown{.frames = std::move(spare.frames)};
  shown.frames.clear();
  shown.truncated = recorded.end() != proto::Stack::END_ROOT || recorded.frames().empty();
  shown.frames.reserve(recorded.frames().size());
  uint32_t depth = 0;
  for (const uint32_t frame : recorded.frames()) {
    for (uint32_t i = first_frame_[frame]; i < first_frame_[frame + 1]; ++i) {
      shown.frames.push_back(i);
    }
    if (++depth == recorded.allocator_frames()) shown.hidden = shown.frames.size();
  }
  // The probe on one of libc's mapping calls marks that call alone.
  if (shown.hidden == 0 || marks_[shown.frames[shown.hidden - 1]].leaf)
    shown.hidden = std::max(shown.hidden, count_allocator_frames(shown));
  return shown;
}

DisplayStack DisplayStacks::ungrouped_stack(uint32_t index, DisplayStack spare) const {
  DisplayStack shown = recorded_stack(index, std::move(spare));
  size_t hidden = std::exchange(shown.hidden, 0);
  for (size_t depth = hidden; depth < shown.frames.size(); ++depth) {
    if (marks_[shown.frames[depth]].allocator_function) hidden = depth + 1;
  }
  if (!keep_allocator_frames_) {
    const size_t caller = past_wrappers(shown, hidden);
    if (const size_t past = past_thin_wrappers(shown, caller); past > caller) hidden = past;
  }
  if (hidden > 0) {
    const DisplayFrame& entry = frames_[shown.frames[hidden - 1]];
    if (entry.named) shown.entry_point = public_name(entry.name);
  }
  if (!keep_allocator_frames_ && !shown.frames.empty()) {
    shown.hidden = std::min(past_wrappers(shown, hidden), shown.frames.size() - 1);
    shown.frames.erase(shown.frames.begin(),
                       shown.frames.begin() + static_cast<ptrdiff_t>(shown.hidden));
  }
  if (has_managed_frames_ && folds_interpreter_)
    fold_interpreter(shown, keep_allocator_frames_ ? hidden : 0);
  return shown;
}

// Without a frame of the program, the runtime's own are all that there is to tell.
void DisplayStacks::fold_interpreter(DisplayStack& stack, size_t first) const {
  std::vector<uint32_t>& frames = stack.frames;
  if (std::ranges::none_of(frames, [&](uint32_t frame) { return frames_[frame].is_managed; }))
    return;
  const auto kept_end = std::remove_if(
      frames.begin() + static_cast<ptrdiff_t>(first), frames.end(),
      [&](uint32_t frame) { return marks_[frame].in_interpreter && !marks_[frame].focused; });
  stack.hidden += static_cast<size_t>(frames.end() - kept_end);
  frames.erase(kept_end, frames.end());
}

std::optional<size_t> DisplayStacks::managed_site(const DisplayStack& stack) const {
  std::optional<size_t> in_runtime;
  for (size_t depth = 0; has_managed_frames_ && depth < stack.frames.size(); ++depth) {
    const DisplayFrame& frame = frames_[stack.frames[depth]];
    if (!frame.is_managed) continue;
    if (!is_in_runtime(stack.frames[depth])) return depth;
    if (!in_runtime) in_runtime = depth;
  }
  return in_runtime;
}

DisplayStack DisplayStacks::stack(uint32_t index, DisplayStack spare) const {
  DisplayStack shown = ungrouped_stack(index, std::move(spare));
  if (grouping_ == Grouping::kStack || shown.frames.empty()) return shown;
  shown.hidden += shown.frames.size() - 1;
  shown.frames = {static_cast<uint32_t>(marks_.size()) +
                  shown.frames[managed_site(shown).value_or(0)]};
  shown.truncated = false;
  return shown;
}

size_t DisplayStacks::recorded_depth(uint32_t index) const {
  size_t depth = 0;
  for (const uint32_t frame : stack_at(recording_, index).frames()) {
    depth += first_frame_[frame + 1] - first_frame_[frame];
  }
  return depth;
}

size_t DisplayStacks::significant_depth(const DisplayStack& stack) const {
  size_t end = stack.frames.size();
  for (size_t depth = end; depth-- > 0;) {
    const std::string_view name = frames_[stack.frames[depth]].name;
    if (frames_[stack.frames[depth]].is_managed) return end;
    if (name == "main") return depth + 1;
    if (depth > 0 && is_start_routine(name)) end = depth;
  }
  return end;
}

bool DisplayStacks::is_in_runtime(uint32_t frame) const {
  in_runtime_.resize(frames_.size());
  std::optional<bool>& known = in_runtime_[frame];
  const DisplayFrame& shown = frames_[frame];
  if (!known && shown.is_managed)
    known = shown.named && is_managed_standard_library(shown.name, shown.file);
  if (!known)
    known = is_runtime_module(base_name(module(shown).path())) || is_standard_library(shown.name);
  return *known;
}

bool DisplayStacks::passes_filters(uint32_t index) const {
  if (!has_filters()) return true;
  const DisplayStack stack = recorded_stack(index);
  // Or a pattern such as "alloc" would match every stack.
  const size_t first = keep_allocator_frames_ || stack.frames.empty()
                           ? 0
                           : std::min(past_wrappers(stack, stack.hidden), stack.frames.size() - 1);
  bool focused = !has_focus_;
  for (size_t depth = first; depth < stack.frames.size(); ++depth) {
    const Marks marks = marks_[stack.frames[depth]];
    if (marks.ignored) return false;
    focused |= marks.focused;
  }
  return focused;
}

Status check_patterns(const Options& options) {
  return check_pattern("--focus", options.focus).and_then([&] {
    return check_pattern("--ignore", options.ignore);
  });
}

std::string without_semicolons(std::string_view text) {
  std::string result(text);
  std::ranges::replace(result, ';', ':');
  return result;
}

}  // namespace alloctrace::report

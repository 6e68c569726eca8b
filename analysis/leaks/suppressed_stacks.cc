#include "analysis/leaks/suppressed_stacks.h"

#include <algorithm>

#include "base/text.h"

namespace alloctrace::leaks {
namespace {

// A frame or an inlined call.
struct Call {
  std::string_view function = "???";  // as valgrind spells no name
  std::string_view short_name;        // what valgrind calls an inlined function
  std::string_view object;
  std::string_view file;
  uint32_t line = 0;
  bool is_allocator = false;
  bool is_inlined = false;
};

// Whether `pattern` covers all of `items`, where a run wildcard stands for any number of them.
template <class Pattern, class Items, class IsRun, class Accepts>
bool covers(const Pattern& pattern, const Items& items, IsRun is_run, Accepts accepts) {
  size_t part = 0;
  size_t item = 0;
  size_t part_after_run = 0;
  size_t end_of_run = 0;
  while (item < items.size()) {
    if (part < pattern.size() && is_run(pattern[part])) {
      part_after_run = ++part;
      end_of_run = item;
      if (part == pattern.size()) return true;
    } else if (part < pattern.size() && accepts(pattern[part], items[item])) {
      ++part;
      ++item;
    } else if (part_after_run != 0) {
      part = part_after_run;
      item = ++end_of_run;
    } else {
      return false;
    }
  }
  return std::all_of(pattern.begin() + part, pattern.end(), is_run);
}

bool any_glob_matches(const std::vector<std::string>& globs, std::string_view text) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return covers(
        glob, text, [](char c) { return c == '*'; },
        [](char wanted, char c) { return wanted == '?' || wanted == c; });
  });
}

// glibc has several names for a function, and valgrind shows the shortest.
std::string_view public_name(std::string_view function) {
  for (const std::string_view prefix : {"__GI_", "__libc_", "_IO_new_", "_IO_", "__"}) {
    if (function.starts_with(prefix)) function.remove_prefix(prefix.size());
  }
  return function;
}

bool accepts_function(const FramePattern& pattern, const Call& call) {
  // What valgrind writes when the function is described in another unit, as after LTO or dwz.
  if (call.is_inlined && pattern.demangled == "UnknownInlinedFun") return true;
  const auto accepts = [&](std::string_view name) {
    return !name.empty() && (name == pattern.demangled || any_glob_matches(pattern.globs, name));
  };
  return accepts(call.function) || accepts(public_name(call.function)) || accepts(call.short_name);
}

bool accepts_call(const FramePattern& pattern, const Call& call) {
  switch (pattern.kind) {
    case FramePattern::Kind::kFunction: return accepts_function(pattern, call);
    case FramePattern::Kind::kObject:
      return any_glob_matches(pattern.globs, call.object) ||
             (call.is_allocator && pattern.globs[0].find("vgpreload") != std::string::npos);
    default:
      return !call.file.empty() && any_glob_matches(pattern.globs, base_name(call.file)) &&
             (pattern.line == 0 || pattern.line == call.line);
  }
}

bool is_any_frames(const FramePattern& pattern) {
  return pattern.kind == FramePattern::Kind::kAnyFrames;
}

std::vector<Call> calls_of(const proto::Recording& recording, const proto::Stack& stack) {
  std::vector<Call> calls;
  uint32_t depth = 0;
  for (const uint32_t index : stack.frames()) {
    const proto::Frame& frame = recording.frames(index);
    Call call{.object = recording.modules(frame.module()).path(),
              .is_allocator = depth++ < stack.allocator_frames()};
    if (frame.locations().empty()) calls.push_back(call);
    for (const proto::Location& location : frame.locations()) {
      call.function = recording.strings(location.function());
      call.short_name = recording.strings(location.short_name());
      call.is_inlined = &location != &*frame.locations().rbegin();
      call.file = recording.strings(location.file());
      call.line = location.line();
      call.is_allocator |=
          call.function.starts_with("operator new") || call.function.starts_with("operator delete");
      calls.push_back(call);
    }
  }
  return calls;
}

// Valgrind has an allocator of its own, so a rule may begin at any of the allocator's frames. In
// it, realloc(NULL) is a malloc and the aligned functions call memalign.
std::vector<std::vector<Call>> variants_of(const std::vector<Call>& calls) {
  std::vector<std::vector<Call>> variants;
  for (size_t first = 0; first < calls.size() && (first == 0 || calls[first].is_allocator);
       ++first) {
    std::vector<Call> variant(calls.begin() + first, calls.end());
    variants.push_back(variant);
    const std::string_view entry = public_name(variant[0].function);
    if (entry == "realloc") {
      variant[0].function = "malloc";
      variants.push_back(variant);
    } else if (entry == "posix_memalign" || entry == "aligned_alloc") {
      variant.insert(variant.begin(), Call{.function = "memalign", .is_allocator = true});
      variants.push_back(variant);
    }
  }
  return variants;
}

}  // namespace

SuppressedStacks::SuppressedStacks(const Suppressions& suppressions,
                                   const proto::Recording& recording)
    : suppressions_(suppressions),
      recording_(recording),
      by_stack_(recording.stacks().size()),
      by_frame_(recording.frames().size()) {}

bool SuppressedStacks::suppresses(uint32_t stack, LeakClass kind) {
  std::optional<ClassSet>& classes = by_stack_[stack];
  if (!classes) classes = match(recording_.stacks(stack));
  return (*classes & only(kind)) != 0;
}

bool SuppressedStacks::matches(uint32_t stack, const std::vector<FramePattern>& frames) const {
  return std::ranges::any_of(variants_of(calls_of(recording_, recording_.stacks(stack))),
                             [&](const std::vector<Call>& calls) {
                               return covers(frames, calls, is_any_frames, accepts_call);
                             });
}

bool SuppressedStacks::matches_caller(uint32_t stack, std::span<const FramePattern> frames) const {
  std::vector<Call> calls = calls_of(recording_, recording_.stacks(stack));
  calls.erase(calls.begin(), std::ranges::find(calls, false, &Call::is_allocator));
  const std::string& first = frames[0].demangled;
  if (frames.size() > 2 && (first.starts_with("mem") || first.starts_with("str")) &&
      !covers(frames, calls, is_any_frames, accepts_call)) {
    frames = frames.subspan(1);
  }
  return covers(frames, calls, is_any_frames, accepts_call);
}

ClassSet SuppressedStacks::match(const proto::Stack& stack) {
  ClassSet classes = 0;
  if (std::ranges::any_of(stack.frames(), [this](uint32_t f) { return has_suppressed_name(f); })) {
    classes = kAllClasses & ~only(LeakClass::kReachable);
  }
  if (suppressions_.stack_rules.empty()) return classes;
  for (const std::vector<Call>& calls : variants_of(calls_of(recording_, stack))) {
    for (const StackRule& rule : suppressions_.stack_rules) {
      if (covers(rule.frames, calls, is_any_frames, accepts_call)) classes |= rule.classes;
    }
  }
  return classes;
}

bool SuppressedStacks::has_suppressed_name(uint32_t index) {
  std::optional<bool>& known = by_frame_[index];
  if (known) return *known;
  const auto is_suppressed = [this](std::string_view name) {
    return !name.empty() && any_glob_matches(suppressions_.name_globs, name);
  };
  const proto::Frame& frame = recording_.frames(index);
  bool found = is_suppressed(recording_.modules(frame.module()).path());
  for (const proto::Location& location : frame.locations()) {
    found = found || is_suppressed(recording_.strings(location.function())) ||
            is_suppressed(recording_.strings(location.file()));
  }
  known = found;
  return found;
}

}  // namespace alloctrace::leaks

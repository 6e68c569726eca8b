// Reads valgrind's suppression files and LeakSanitizer's.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analysis/leaks/leak_class.h"
#include "base/result.h"

namespace alloctrace::leaks {

inline constexpr size_t kMaxSuppressionFileBytes = size_t{16} << 20;

struct FramePattern {
  enum class Kind { kAnyFrames, kFunction, kObject, kSource };
  Kind kind = Kind::kAnyFrames;
  std::vector<std::string> globs;  // any one will do
  uint32_t line = 0;               // for kSource; 0 is any
  std::string demangled;  // for kFunction: a whole name, in which * is a pointer and no wildcard
};

struct StackRule {
  ClassSet classes = kAllClasses;
  std::vector<FramePattern> frames;  // innermost first; the last is always kAnyFrames
};

// For any of memcheck's kinds but Leak.
struct ErrorRule {
  std::string kind;       // in lower case, such as "addr4"
  std::string parameter;  // the line that some kinds have before the frames, such as "write(buf)"
  std::vector<FramePattern> frames;
};

struct Suppressions {
  std::vector<ErrorRule> error_rules;
  std::vector<StackRule> stack_rules;
  std::vector<std::string> name_globs;  // for any function, source file or module in a stack
};

// Adds to `suppressions`. `name` is for messages.
Status parse_suppressions(std::string_view text, std::string_view name, Suppressions& suppressions);
Result<Suppressions> read_suppressions(const std::vector<std::string>& paths);

}  // namespace alloctrace::leaks

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "analysis/leaks/suppression_file.h"
#include "proto/recording.pb.h"

namespace alloctrace::leaks {

// Applies suppressions to the stacks of a named recording. Both must outlive it.
class SuppressedStacks {
 public:
  SuppressedStacks(const Suppressions& suppressions, const proto::Recording& recording);

  bool suppresses(uint32_t stack, LeakClass kind);
  bool matches(uint32_t stack, const std::vector<FramePattern>& frames) const;
  // The same from the allocator's caller on, and past a first frame such as `fun:memcpy`.
  bool matches_caller(uint32_t stack, std::span<const FramePattern> frames) const;

 private:
  ClassSet match(const proto::Stack& stack);
  bool has_suppressed_name(uint32_t frame);

  const Suppressions& suppressions_;
  const proto::Recording& recording_;
  std::vector<std::optional<ClassSet>> by_stack_;
  std::vector<std::optional<bool>> by_frame_;
};

}  // namespace alloctrace::leaks

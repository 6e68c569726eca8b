#include "analysis/errors/record_errors.h"

#include <absl/strings/match.h>
#include <fmt/format.h>

#include <algorithm>

#include "analysis/leaks/suppressed_stacks.h"
#include "proto/memory_error.h"

namespace alloctrace::errors {
namespace {

using proto::MemoryError;

std::string gap_in_check(const proto::Recording& recording, const proto::Process& process) {
  if (process.lost_events() != 0 || recording.losses().blocks() != 0) return "events were lost";
  for (const proto::Allocator& allocator : process.allocators()) {
    if (allocator.covered()) continue;
    return fmt::format("the blocks of {} were not checked{}{}", allocator.name(),
                       allocator.problem().empty() ? "" : ", since ", allocator.problem());
  }
  return process.allocators().empty() ? "the hooks did not get into it" : "";
}

// The frame near the allocator whose function begins with `name`; null if there is none.
const proto::Frame* find_operator(const proto::Recording& recording, uint32_t stack,
                                  std::string_view name) {
  constexpr int kNearFrames = 3;
  const auto& frames = recording.stacks(static_cast<int>(stack)).frames();
  for (int depth = 0; depth < std::min(frames.size(), kNearFrames); ++depth) {
    const proto::Frame& frame = recording.frames(static_cast<int>(frames[depth]));
    for (const proto::Location& location : frame.locations()) {
      if (recording.strings(static_cast<int>(location.function())).starts_with(name)) return &frame;
    }
  }
  return nullptr;
}

bool has_own_operators(const proto::Recording& recording, const proto::Process& process) {
  return std::ranges::any_of(process.usage(), [&](const proto::Usage& usage) {
    const proto::Frame* frame = find_operator(recording, usage.stack(), "operator new");
    return frame != nullptr && usage.allocated().count() > 0 &&
           recording.modules(static_cast<int>(frame->module())).path() == process.executable();
  });
}

// An operator that a library keeps to itself cannot be hooked, so its blocks seem to be malloc's.
bool is_through_hidden_operator(const proto::Recording& recording, const MemoryError& error) {
  return error.kind() == MemoryError::KIND_MISMATCHED_FREE &&
         ((error.allocated_by() == MemoryError::FAMILY_MALLOC && error.has_allocation_stack() &&
           find_operator(recording, error.allocation_stack(), "operator new") != nullptr) ||
          (error.freed_by() == MemoryError::FAMILY_MALLOC && error.has_stack() &&
           find_operator(recording, error.stack(), "operator delete") != nullptr));
}

// Returns how many.
size_t remove_errors(proto::ErrorCheck& check, const auto& matches) {
  auto& errors = *check.mutable_errors();
  const auto end = std::remove_if(errors.begin(), errors.end(), matches);
  const auto count = static_cast<size_t>(errors.end() - end);
  errors.erase(end, errors.end());
  return count;
}

// The hooks know neither the width of a write nor the system call behind a function.
bool is_of_kind(const leaks::ErrorRule& rule, const MemoryError& error) {
  if (!error.suppression_kind().empty()) {
    return absl::EqualsIgnoreCase(rule.kind, error.suppression_kind()) &&
           (rule.parameter.empty() || absl::StrContains(error.detail(), rule.parameter));
  }
  if (error.kind() <= MemoryError::KIND_WRONG_SIZE) return rule.kind == "free";
  return rule.kind.starts_with(error.kind() == MemoryError::KIND_UNINITIALISED_OUTPUT ? "param"
                                                                                      : "addr");
}

bool is_suppressed(const leaks::Suppressions& suppressions, leaks::SuppressedStacks& stacks,
                   const MemoryError& error) {
  if (error.kind() == MemoryError::KIND_LEAK) {
    return error.has_allocation_stack() &&
           stacks.suppresses(error.allocation_stack(), leaks::LeakClass::kDefinite);
  }
  // The stack of a write that is found later is unknown, so any of its block's will do.
  std::vector<uint32_t> candidates = proto::stacks_of(error);
  if (error.found() == MemoryError::FOUND_AT_ONCE) candidates.resize(error.has_stack() ? 1 : 0);
  return std::ranges::any_of(suppressions.error_rules, [&](const leaks::ErrorRule& rule) {
    return is_of_kind(rule, error) && std::ranges::any_of(candidates, [&](uint32_t stack) {
             return stacks.matches(stack, rule.frames) ||
                    (error.found() != MemoryError::FOUND_AT_ONCE &&
                     stacks.matches_caller(stack, rule.frames));
           });
  });
}

}  // namespace

void record_check_by_hooks(proto::Recording& recording) {
  for (proto::Process& process : *recording.mutable_processes()) {
    proto::ErrorCheck& check = *process.mutable_error_check();
    if (check.problem().empty()) check.set_problem(gap_in_check(recording, process));
    check.set_has_own_operators(has_own_operators(recording, process));
    remove_errors(check, [&](const MemoryError& error) {
      return is_through_hidden_operator(recording, error);
    });
  }
}

void suppress_errors(const leaks::Suppressions& suppressions, proto::Recording& recording) {
  leaks::SuppressedStacks stacks(suppressions, recording);
  for (proto::Process& process : *recording.mutable_processes()) {
    proto::ErrorCheck& check = *process.mutable_error_check();
    check.set_suppressed(remove_errors(check, [&](const MemoryError& error) {
      return is_suppressed(suppressions, stacks, error);
    }));
  }
}

}  // namespace alloctrace::errors

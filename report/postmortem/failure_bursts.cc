#include "report/postmortem/failure_bursts.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "base/units.h"
#include "proto/time_to_die.h"
#include "report/function_names.h"
#include "report/phrases.h"

namespace alloctrace::report {
namespace {

using proto::Refusal;

constexpr uint64_t kAbortBytes = uint64_t{8} << 20;
constexpr uint64_t kMallocRounding = 1 << 20;  // glibc's, between its tries of one request

uint64_t bytes_in(const proto::Region& region) { return region.end() - region.start(); }

uint64_t mapped_at_end(const proto::Process& process) {
  uint64_t bytes = 0;
  for (const proto::Region& region : process.regions()) bytes += bytes_in(region);
  return bytes;
}

// A loop may be unrolled, or may try in two ways, so lines can differ.
bool same_functions(const DisplayStacks& stacks, uint32_t a, uint32_t b) {
  const auto name = [&](uint32_t frame) { return stacks.frame(frame).name; };
  return a == b || std::ranges::equal(stacks.ungrouped_stack(a).frames,
                                      stacks.ungrouped_stack(b).frames, {}, name, name);
}

// By how much the address space grew from one to the other.
uint64_t growth_between(const Refusal& earlier, const Refusal& later) {
  const uint64_t before = earlier.circumstances().address_space_bytes();
  return std::max(later.circumstances().address_space_bytes(), before) - before;
}

bool continues(const Refusal& last, const Refusal& next, const DisplayStacks& stacks) {
  return next.call() == last.call() && next.error_number() == last.error_number() &&
         next.bytes() <= last.bytes() && growth_between(last, next) <= last.bytes() / 4 &&
         same_functions(stacks, last.stack(), next.stack());
}

// Regions carry no times. One counts as the grant only if the address space grew by as much.
const proto::Region* find_grant(const proto::Process& process, const Refusal& last,
                                const Refusal* next, const DisplayStacks& stacks) {
  const uint64_t mapped_next =
      next != nullptr ? next->circumstances().address_space_bytes() : mapped_at_end(process);
  const uint64_t mapped_before = last.circumstances().address_space_bytes();
  if (!last.has_circumstances() || mapped_next <= mapped_before) return nullptr;
  if (last.call() == Refusal::CALL_MPROTECT) return nullptr;
  const uint64_t growth = mapped_next - mapped_before;

  const proto::Region* grant = nullptr;
  for (const proto::Region& region : process.regions()) {
    const uint64_t bytes = bytes_in(region);
    if (region.has_stack() && bytes < last.bytes() && bytes >= last.bytes() / 4 &&
        bytes <= growth + growth / 64 && (grant == nullptr || bytes > bytes_in(*grant)) &&
        same_functions(stacks, region.stack(), last.stack())) {
      grant = &region;
    }
  }
  return grant;
}

// The most by which its address space or its RSS is seen to have risen since the refusal.
uint64_t gained_after(const Refusal& refusal, const proto::Process& process) {
  uint64_t gained = 0;
  if (refusal.has_circumstances()) {
    const uint64_t before = refusal.circumstances().address_space_bytes();
    gained = std::max(mapped_at_end(process), before) - before;
  }
  uint64_t lowest = UINT64_MAX;
  for (const proto::TimelineSpan& span : process.timeline()) {
    if (span.end_ns() < refusal.time_ns() || span.resident_bytes() == 0) continue;
    lowest = std::min(lowest, span.resident_bytes());
    gained = std::max(gained, span.resident_bytes() - lowest);
  }
  return gained;
}

// Empty if nothing shows that the process outlived the refusal. Dying takes a little memory, for a
// message or a backtrace, and some time.
std::string evidence_of_survival(const Refusal& refusal, const proto::Process& process) {
  const uint64_t lived_ns = process.end_ns() - std::min(process.end_ns(), refusal.time_ns());
  if (const uint64_t gained = gained_after(refusal, process); gained > kAbortBytes) {
    return fmt::format("The process went on, took {} more, and ended {} later.",
                       precise_size(gained), format_duration(lived_ns));
  }
  if (lived_ns <= proto::ns_to_die(process.end_anonymous_bytes())) return {};
  return fmt::format("The process ended {} later, perhaps for another reason.",
                     format_duration(lived_ns));
}

// Skips requests that failed while the process was reporting an earlier failure.
FailureBurst* last_memory_failure(std::vector<FailureBurst>& bursts, const DisplayStacks& stacks) {
  FailureBurst* while_aborting = nullptr;
  for (auto burst = bursts.rbegin(); burst != bursts.rend(); ++burst) {
    if (burst->verdict.reason == FailureReason::kNotMemory) continue;
    const DisplayStack stack = stacks.ungrouped_stack(burst->refusals.back()->stack());
    const auto name = [&](uint32_t frame) { return stacks.frame(frame).name; };
    if (std::ranges::none_of(stack.frames, is_abort_routine, name)) return &*burst;
    while_aborting = &*burst;
  }
  return while_aborting;
}

std::string_view call_word(Refusal::Call call) {
  const std::string_view word = mapping_call_word(call);
  return word.empty() ? "malloc" : word;
}

std::string requested_size(const Refusal& refusal) {
  return refusal.bytes() == UINT64_MAX ? "an impossible size" : precise_size(refusal.bytes());
}

}  // namespace

const proto::Process* subject_of(const proto::Recording& recording) {
  const proto::Process* subject = nullptr;
  for (const proto::Process& process : recording.processes()) {
    if (process.pid() == recording.postmortem().pid()) subject = &process;
  }
  return subject;
}

std::vector<FailureBurst> bursts_of(const proto::Recording& recording,
                                    const proto::Process& process, const DisplayStacks& stacks) {
  std::vector<FailureBurst> runs;
  for (const Refusal& refusal : process.refusals()) {
    if (runs.empty() || !continues(*runs.back().refusals.back(), refusal, stacks)) {
      runs.emplace_back();
    }
    runs.back().refusals.push_back(&refusal);
  }

  std::vector<FailureBurst> bursts;
  for (size_t i = 0; i < runs.size(); ++i) {
    const Refusal* next = i + 1 < runs.size() ? runs[i + 1].refusals[0] : nullptr;
    const proto::Region* grant = find_grant(process, *runs[i].refusals.back(), next, stacks);
    for (const Refusal* refusal : runs[i].refusals) {
      Verdict verdict = judge(*refusal, process, recording.postmortem().host(), grant);
      if (refusal == runs[i].refusals[0] || verdict.reason != bursts.back().verdict.reason) {
        bursts.emplace_back();
      }
      bursts.back().refusals.push_back(refusal);
      bursts.back().verdict = std::move(verdict);
    }
    bursts.back().grant = grant;
  }

  // SIGKILL comes from outside, so a failed request did not cause it.
  const bool gave_up =
      process.exit_code() != 0 || (process.signal() != 0 && process.signal() != SIGKILL);
  FailureBurst* last = last_memory_failure(bursts, stacks);
  if (gave_up && last != nullptr && last->grant == nullptr) {
    last->aftermath = evidence_of_survival(*last->refusals.back(), process);
    last->fatal = last->aftermath.empty();
    if (const uint64_t bytes = unmapped_after(*last->refusals.back(), process)) {
      last->aftermath += fmt::format(
          "{}It gave back {} before it ended. Of the views, only peak can still show that memory.",
          last->fatal ? "" : " ", precise_size(bytes));
    }
  }
  return bursts;
}

uint64_t unmapped_after(const Refusal& refusal, const proto::Process& process) {
  const uint64_t before = refusal.circumstances().address_space_bytes();
  const uint64_t bytes = before - std::min(before, mapped_at_end(process));
  return !process.regions().empty() && bytes > std::max(kAbortBytes, before / 4) ? bytes : 0;
}

std::string describe_request(const FailureBurst& burst) {
  const Refusal& first = *burst.refusals.front();
  const Refusal& last = *burst.refusals.back();
  const std::string_view error = errno_name(last.error_number());
  const std::string suffix = error.empty() ? "" : fmt::format(" ({})", error);
  if (first.bytes() == last.bytes()) {
    return fmt::format("{} of {} was refused{}{}", call_word(last.call()), requested_size(last),
                       &first == &last ? "" : fmt::format(" {} times", burst.refusals.size()),
                       suffix);
  }
  if (first.bytes() - last.bytes() <= kMallocRounding) {
    return fmt::format("{} of {} to {} was refused {} times{}", call_word(last.call()),
                       requested_size(last), requested_size(first), burst.refusals.size(), suffix);
  }
  std::vector<uint64_t> steps;
  for (size_t i = 1; i < burst.refusals.size(); ++i) {
    const uint64_t step = burst.refusals[i - 1]->bytes() - burst.refusals[i]->bytes();
    if (step != 0) steps.push_back(step);
  }
  const auto [least, most] = std::ranges::minmax(steps);
  return fmt::format(
      "{} backed off from {} to {}{}: {} refusals{}", call_word(last.call()), requested_size(first),
      requested_size(last),
      steps.size() > 1 && most - least <= most / 64 ? ", " + precise_size(most) + " at a time" : "",
      burst.refusals.size(), suffix);
}

std::string describe_grant(const FailureBurst& burst) {
  return fmt::format("{} was granted", precise_size(bytes_in(*burst.grant)));
}

size_t first_frame_of(const DisplayStacks& stacks, const DisplayStack& stack, size_t frames) {
  for (size_t depth = 0, end = stacks.significant_depth(stack); depth < end; ++depth) {
    if (!is_standard_library(stacks.frame(stack.frames[depth]).name))
      return depth == 0 || depth + 1 < frames ? 0 : depth - 1;
  }
  return 0;
}

std::string stack_in_a_line(const DisplayStacks& stacks, const DisplayStack& stack, size_t frames) {
  constexpr size_t kNameColumns = 40;
  const size_t first = first_frame_of(stacks, stack, frames);
  const size_t end = std::min(first + frames, stacks.significant_depth(stack));
  std::vector<std::string> names;
  for (size_t depth = first; depth < end; ++depth)
    names.push_back(shorten_function(stacks.frame(stack.frames[depth]).name, kNameColumns));
  return names.empty() ? "an unknown stack" : fmt::format("{}", fmt::join(names, " < "));
}

}  // namespace alloctrace::report

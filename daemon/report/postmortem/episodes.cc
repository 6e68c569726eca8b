#include "daemon/report/postmortem/episodes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "daemon/report/function_names.h"

namespace alloctrace::report {
namespace {

using proto::Refusal;

constexpr uint64_t kFatalWithinNs = uint64_t{10} * 1'000'000'000;

uint64_t bytes_in(const proto::Region& region) { return region.end() - region.start(); }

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
  uint64_t mapped_next = 0;
  for (const proto::Region& region : process.regions()) mapped_next += bytes_in(region);
  if (next != nullptr) mapped_next = next->circumstances().address_space_bytes();
  const uint64_t mapped_before = last.circumstances().address_space_bytes();
  if (!last.has_circumstances() || mapped_next <= mapped_before) return nullptr;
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

std::string_view call_word(Refusal::Call call) {
  switch (call) {
    case Refusal::CALL_MMAP: return "mmap";
    case Refusal::CALL_MREMAP: return "mremap";
    case Refusal::CALL_BRK: return "brk";
    default: return "malloc";
  }
}

std::string requested_size(const Refusal& refusal) {
  return refusal.bytes() == UINT64_MAX ? "an impossible size" : close_size(refusal.bytes());
}

}  // namespace

const proto::Process* subject_of(const proto::Recording& recording) {
  const proto::Process* subject = nullptr;
  for (const proto::Process& process : recording.processes()) {
    if (process.pid() == recording.postmortem().pid()) subject = &process;
  }
  return subject;
}

std::vector<Episode> episodes_of(const proto::Recording& recording, const proto::Process& process,
                                 const DisplayStacks& stacks) {
  std::vector<Episode> runs;
  for (const Refusal& refusal : process.refusals()) {
    if (runs.empty() || !continues(*runs.back().refusals.back(), refusal, stacks)) {
      runs.emplace_back();
    }
    runs.back().refusals.push_back(&refusal);
  }

  std::vector<Episode> episodes;
  for (size_t i = 0; i < runs.size(); ++i) {
    const Refusal* next = i + 1 < runs.size() ? runs[i + 1].refusals[0] : nullptr;
    const proto::Region* grant = find_grant(process, *runs[i].refusals.back(), next, stacks);
    for (const Refusal* refusal : runs[i].refusals) {
      Verdict verdict = judge(*refusal, process, recording.postmortem().host(), grant);
      if (refusal == runs[i].refusals[0] || verdict.reason != episodes.back().verdict.reason) {
        episodes.emplace_back();
      }
      episodes.back().refusals.push_back(refusal);
      episodes.back().verdict = std::move(verdict);
    }
    episodes.back().grant = grant;
  }

  // A death from outside owes nothing to a refusal.
  const bool gave_up = process.exit_code() != 0 || (process.signal() != 0 && process.signal() != 9);
  if (!episodes.empty() && gave_up) {
    Episode& last = episodes.back();
    last.fatal = last.grant == nullptr && last.verdict.reason != "not_memory" &&
                 last.refusals.back()->time_ns() + kFatalWithinNs >= process.end_ns();
  }
  return episodes;
}

std::string describe_request(const Episode& episode) {
  const Refusal& first = *episode.refusals.front();
  const Refusal& last = *episode.refusals.back();
  const char* error =
      last.error_number() != 0 ? strerrorname_np(static_cast<int>(last.error_number())) : nullptr;
  const std::string suffix = error != nullptr ? fmt::format(" ({})", error) : "";
  if (first.bytes() == last.bytes()) {
    return fmt::format("{} of {} was refused{}{}", call_word(last.call()), requested_size(last),
                       &first == &last ? "" : fmt::format(" {} times", episode.refusals.size()),
                       suffix);
  }
  std::vector<uint64_t> steps;
  for (size_t i = 1; i < episode.refusals.size(); ++i) {
    const uint64_t step = episode.refusals[i - 1]->bytes() - episode.refusals[i]->bytes();
    if (step != 0) steps.push_back(step);
  }
  const auto [least, most] = std::ranges::minmax(steps);
  return fmt::format("{} backed off from {} to {}{}: {} refusals{}", call_word(last.call()),
                     requested_size(first), requested_size(last),
                     most - least <= most / 64 ? ", " + close_size(most) + " at a time" : "",
                     episode.refusals.size(), suffix);
}

std::string describe_grant(const Episode& episode) {
  return fmt::format("{} was granted", close_size(bytes_in(*episode.grant)));
}

std::string stack_in_a_line(const DisplayStacks& stacks, const DisplayStack& stack, size_t frames) {
  constexpr size_t kNameColumns = 40;
  std::vector<std::string> names;
  for (const uint32_t frame : stack.frames) {
    if (names.size() == frames) break;
    names.push_back(shorten_function(stacks.frame(frame).name, kNameColumns));
  }
  return names.empty() ? "an unknown stack" : fmt::format("{}", fmt::join(names, " < "));
}

}  // namespace alloctrace::report

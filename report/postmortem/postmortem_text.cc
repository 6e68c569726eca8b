#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "report/function_names.h"
#include "report/phrases.h"
#include "report/postmortem/address_picture.h"
#include "report/postmortem/failure_bursts.h"
#include "report/postmortem/postmortem.h"

namespace alloctrace::report {
namespace {

using proto::Postmortem;

constexpr size_t kScreenBursts = 4;
constexpr size_t kScreenFrames = 4;

std::string limits_phrase(const Postmortem::Limits& limits) {
  const auto size = [](uint64_t bytes) {
    return bytes == UINT64_MAX ? "unlimited" : format_bytes(bytes);
  };
  return fmt::format("address space {}, data {}, stack {}, locked {}",
                     size(limits.address_space_bytes()), size(limits.data_bytes()),
                     size(limits.stack_bytes()), size(limits.locked_bytes()));
}

std::string cgroup_phrase(const Postmortem::Cgroup& cgroup) {
  std::string text = cgroup.path();
  text += cgroup.has_limit_bytes() ? ": limit " + format_bytes(cgroup.limit_bytes()) : ": no limit";
  if (cgroup.has_limit_bytes() && cgroup.limiting_path() != cgroup.path()) {
    text += " on " + cgroup.limiting_path();
  }
  if (cgroup.has_usage_bytes()) text += ", " + format_bytes(cgroup.usage_bytes()) + " in use";
  return text;
}

std::string host_phrase(const Postmortem::Host& host) {
  std::string text =
      fmt::format("{} of RAM, {} of swap, overcommit mode {}", format_bytes(host.memory_bytes()),
                  format_bytes(host.swap_bytes()), host.overcommit_mode());
  if (host.overcommit_mode() == 2) text += " up to " + format_bytes(host.commit_limit_bytes());
  return text;
}

// Empty when nothing grew.
std::string growth_phrase(const proto::Process& process, const DisplayStacks& stacks) {
  const auto most = std::ranges::max_element(process.usage(), {}, &proto::Usage::grown_bytes);
  if (most == process.usage().end() || most->grown_bytes() <= 0) return {};
  const uint64_t since_ns = std::min(process.growth().since_ns(), process.end_ns());
  return fmt::format("most from {}: by {} in the last {}",
                     stack_in_a_line(stacks, stacks.stack(most->stack()), 3),
                     format_bytes(static_cast<uint64_t>(most->grown_bytes())),
                     format_duration(process.end_ns() - std::max(since_ns, process.start_ns())));
}

void write_limits(const Postmortem& postmortem, const std::string& growth, bool details,
                  Page& page) {
  const auto row = [&page](std::string_view label, const std::string& text) {
    if (!text.empty()) page.paragraph(fmt::format("  {:<9}", label), text);
  };
  row("Grew", growth);
  if (postmortem.has_cgroup()) row("Cgroup", cgroup_phrase(postmortem.cgroup()));
  std::vector<std::string> others;
  for (const Postmortem::Neighbour& other : postmortem.neighbours()) {
    others.push_back(fmt::format("{} (PID {}) {}", other.name(), other.pid(),
                                 format_bytes(other.resident_bytes())));
  }
  row("Others", fmt::format("{}", fmt::join(others, ", ")));
  if (details && postmortem.has_limits()) row("Rlimits", limits_phrase(postmortem.limits()));
  if (details && postmortem.has_host()) row("Host", host_phrase(postmortem.host()));
  if (postmortem.skipped() != 0) {
    row("Skipped",
        counted(postmortem.skipped(), "like event") + " before this one, by the rate limit");
  }
}

void write_request_stack(const DisplayStacks& stacks, uint32_t index, bool whole, Page& page) {
  const DisplayStack stack = stacks.ungrouped_stack(index);
  const size_t first = whole ? 0 : first_frame_of(stacks, stack, kScreenFrames);
  const size_t end = whole ? stack.frames.size()
                           : std::min(stacks.significant_depth(stack), first + kScreenFrames);
  if (first != 0) page.line("      ...");
  for (size_t i = first; i < end; ++i) {
    const DisplayFrame& frame = stacks.frame(stack.frames[i]);
    const std::string place =
        frame.file.empty() ? "" : fmt::format("  {}:{}", base_name(frame.file), frame.line);
    page.line(
        fmt::format("      {}{}", shorten_function(frame.name, page.columns() * 3 / 5), place));
  }
  if (end == stack.frames.size() && stack.truncated) {
    page.line(fmt::format("      {}", kTruncated));
  }
}

void write_bursts(const std::vector<FailureBurst>& bursts, const proto::Process& process,
                  const DisplayStacks& stacks, bool whole, Page& page) {
  if (bursts.empty()) return;
  // The grant that used up the space matters however many refusals came after it.
  const size_t first_shown = whole ? 0 : bursts.size() - std::min(bursts.size(), kScreenBursts);
  Sum shown = 0;
  Page body(page.columns());
  for (size_t i = 0; i < bursts.size(); ++i) {
    const FailureBurst& burst = bursts[i];
    if (i < first_shown && burst.grant == nullptr && !burst.fatal) continue;
    shown += burst.refusals.size();
    body.paragraph("  ",
                   fmt::format("{}{}", burst.fatal ? "Fatal: " : "", describe_request(burst)));
    body.paragraph("    ", burst.verdict.sentence);
    write_request_stack(stacks, burst.refusals.back()->stack(), whole, body);
    if (!burst.aftermath.empty()) body.paragraph("  ", burst.aftermath);
    if (burst.grant == nullptr) continue;
    body.paragraph("  ", "Then " + describe_grant(burst));
    write_request_stack(stacks, burst.grant->stack(), whole, body);
  }
  const Sum all = total_of(process, View::kFailed).count;
  page.line();
  page.line(shown >= all ? "Refused requests, oldest first"
                         : fmt::format("Refused requests, oldest first: {} of {}", decimal(shown),
                                       decimal(all)));
  page.append(body);
}

}  // namespace

void write_postmortem(const proto::Recording& recording, const DisplayStacks& stacks,
                      const Options& options, Page& page) {
  if (!recording.has_postmortem()) return;
  const bool whole = options.top.has_value();
  const Postmortem& postmortem = recording.postmortem();
  const proto::Process* subject = subject_of(recording);
  write_limits(postmortem, subject ? growth_phrase(*subject, stacks) : "", options.details, page);
  if (subject != nullptr) {
    write_bursts(bursts_of(recording, *subject, stacks), *subject, stacks, whole, page);
    if (whole || !subject->refusals().empty() ||
        postmortem.cause() == Postmortem::CAUSE_NEAR_PROCESS_LIMIT) {
      if (options.address_map) draw_address_space(recording, *subject, stacks, page);
    }
  }
}

}  // namespace alloctrace::report

#include <fmt/format.h>

#include <algorithm>

#include "base/container.h"
#include "base/text.h"
#include "base/units.h"
#include "report/phrases.h"
#include "report/postmortem/failure_bursts.h"
#include "report/postmortem/postmortem.h"
#include "report/table/opening_view.h"
#include "report/table/table.h"

namespace alloctrace::report {
namespace {

using proto::Postmortem;

std::string cause_phrase(const Postmortem& postmortem, const proto::Process& process) {
  const Postmortem::Cgroup& cgroup = postmortem.cgroup();
  std::string ending = process.signal() != 0
                           ? "was killed by " + signal_word(process.signal())
                           : fmt::format("exited with status {}", process.exit_code());
  switch (postmortem.cause()) {
    case Postmortem::CAUSE_OOM_KILL:
      return fmt::format(
          "was killed by the kernel's OOM killer: the host, with {} of RAM, ran out of "
          "memory",
          format_bytes(postmortem.host().memory_bytes()));
    case Postmortem::CAUSE_CGROUP_OOM_KILL:
      return fmt::format("was killed by the OOM killer: cgroup {} reached its limit of {}",
                         cgroup.limiting_path(), format_bytes(cgroup.limit_bytes()));
    case Postmortem::CAUSE_SIGNAL: return ending;
    case Postmortem::CAUSE_EXIT_AFTER_REFUSAL: return ending + " after it was refused memory";
    case Postmortem::CAUSE_NEAR_PROCESS_LIMIT: return "is near a memory limit";
    case Postmortem::CAUSE_NEAR_CGROUP_LIMIT:
      return fmt::format("is the largest in cgroup {}, which is near its memory limit",
                         cgroup.limiting_path());
    case Postmortem::CAUSE_MEMORY_PRESSURE:
      return "is the largest process on a host under memory pressure";
    case Postmortem::CAUSE_SIZE: return "passed the size threshold";
    case Postmortem::CAUSE_GROWTH: return "passed the growth threshold";
    default: return "was dumped for a cause that this release does not know";
  }
}

std::optional<FailureBurst> fatal_burst(const proto::Recording& recording,
                                        const proto::Process& process) {
  if (process.refusals().empty()) return {};
  for (FailureBurst& burst : bursts_of(recording, process, DisplayStacks(recording, Options()))) {
    if (burst.fatal) return std::move(burst);
  }
  return {};
}

}  // namespace

std::string cause_sentence(const proto::Recording& recording) {
  if (!recording.has_postmortem()) return {};
  const Postmortem& postmortem = recording.postmortem();
  if (postmortem.cause() == Postmortem::CAUSE_CHECKPOINT) {
    return "The daemon or its host went down without warning; this is its last checkpoint of the "
           "largest processes.";
  }
  const proto::Process* subject = subject_of(recording);
  if (subject == nullptr) return fmt::format("Process {} is not in the dump.", postmortem.pid());
  const bool after_refusal =
      postmortem.cause() == Postmortem::CAUSE_SIGNAL && fatal_burst(recording, *subject);
  return fmt::format("{} {}{}{}.{}", describe(*subject), cause_phrase(postmortem, *subject),
                     postmortem.detail().empty() ? "" : ": ", postmortem.detail(),
                     after_refusal ? " It had just been refused memory." : "");
}

std::vector<std::string> postmortem_sentences(const proto::Recording& recording) {
  constexpr size_t kLatest = 8;
  if (!recording.has_postmortem()) return {};
  std::vector<std::string> sentences{cause_sentence(recording)};
  const proto::Process* subject = subject_of(recording);
  if (subject == nullptr || subject->refusals().empty()) return sentences;
  const DisplayStacks stacks(recording, Options());
  const std::vector<FailureBurst> bursts = bursts_of(recording, *subject, stacks);
  for (size_t i = bursts.size() - std::min(bursts.size(), kLatest); i < bursts.size(); ++i) {
    const FailureBurst& burst = bursts[i];
    sentences.push_back(fmt::format(
        "{}{}, in {}. {}{}{}", burst.fatal ? "Fatal: " : "", describe_request(burst),
        stack_in_a_line(stacks, stacks.stack(burst.refusals.back()->stack()), 3),
        burst.verdict.sentence, burst.grant ? " Then " + describe_grant(burst) + "." : "",
        burst.aftermath.empty() ? "" : " " + burst.aftermath));
  }
  return sentences;
}

std::string top_stack_line(const proto::Recording& recording) {
  if (!recording.has_postmortem()) return {};
  const proto::Process* subject = subject_of(recording);
  const auto processes =
      select_processes(recording, {subject ? std::optional(subject->pid()) : std::nullopt});
  if (!processes) return {};
  std::vector views{opening_view(recording, *processes, nullptr), View::kLive, View::kMapped};
  if (ran_out_of_addresses(recording)) views.insert(views.begin(), View::kMapped);
  if (died_of_one_request(recording) ||
      (subject != nullptr && subject->fate() == proto::Process::FATE_EXITED &&
       !subject->refusals().empty() &&
       unmapped_after(*subject->refusals().rbegin(), *subject) != 0)) {
    views = {View::kFailed};  // what it still held is beside the point
  }
  const DisplayStacks stacks(recording, Options());
  for (const View view : views) {
    const auto table = build_table(recording, stacks, *processes, view, Unit::kBytes);
    if (!table || table->rows.empty()) continue;
    const Row& top = table->rows[0];
    return fmt::format("{} {} from {}", format_bytes(static_cast<uint64_t>(top.figures.bytes)),
                       info(view).name, stack_in_a_line(stacks, top.stack, 4));
  }
  return {};
}

bool ran_out_of_addresses(const proto::Recording& recording) {
  const proto::Process* subject = recording.has_postmortem() ? subject_of(recording) : nullptr;
  if (subject == nullptr) return false;
  const Postmortem::Cause cause = recording.postmortem().cause();
  // RLIMIT_DATA and overcommit do not count reservations, which may be most of what is mapped.
  if (cause == Postmortem::CAUSE_NEAR_PROCESS_LIMIT) {
    const Postmortem::Limits& limits = recording.postmortem().limits();
    const Sum mapped = total_of(*subject, View::kMapped).bytes;
    return mapped >= limits.address_space_bytes() / 2 || limits.data_bytes() >= mapped / 2;
  }
  const auto fatal = fatal_burst(recording, *subject);
  if (!fatal) return false;
  const auto& then = fatal->refusals.back()->circumstances();
  return (fatal->verdict.reason != FailureReason::kRlimitData &&
          fatal->verdict.reason != FailureReason::kOvercommit) ||
         then.data_bytes() >= then.address_space_bytes() / 2;
}

bool died_of_one_request(const proto::Recording& recording) {
  const proto::Process* subject = recording.has_postmortem() ? subject_of(recording) : nullptr;
  const auto fatal = subject != nullptr ? fatal_burst(recording, *subject) : std::nullopt;
  if (!fatal) return false;
  const proto::Refusal& last = *fatal->refusals.back();
  return last.bytes() > std::max<Sum>(last.circumstances().address_space_bytes(),
                                      total_of(*subject, View::kMapped).bytes);
}

void summarize_dump(const Result<proto::Recording>& recording, proto::Dump& listed) {
  if (!recording) return listed.set_problem(printable(recording.error().message));
  const proto::Postmortem& postmortem = recording->postmortem();
  listed.set_time_unix_ns(recording->start_unix_ns() + recording->duration_ns());
  listed.set_cause(postmortem.cause());
  listed.set_pid(postmortem.pid());
  for (const proto::Process& process : recording->processes()) {
    if (process.pid() != postmortem.pid()) continue;
    listed.set_process_name(process.name());
    listed.set_container(container_of(process).describe());
  }
  listed.set_summary(cause_sentence(*recording));
  listed.set_top_stack(top_stack_line(*recording));
  listed.set_skipped(postmortem.skipped());
}

}  // namespace alloctrace::report

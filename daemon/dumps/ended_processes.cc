#include "daemon/dumps/ended_processes.h"

#include <algorithm>

#include "report/phrases.h"

namespace alloctrace::daemon {

using proto::Postmortem;

std::string EndedProcess::describe() const {
  const std::string who = fmt::format("{} (PID {})", name, pid);
  if (death == Postmortem::CAUSE_OOM_KILL || death == Postmortem::CAUSE_CGROUP_OOM_KILL)
    return who + " was killed by the OOM killer";
  return fmt::format(
      "{} {}{}", who,
      signal != 0 ? "was killed by " + report::signal_word(signal)
                  : fmt::format("exited with status {}", exit_code),
      death == Postmortem::CAUSE_EXIT_AFTER_REFUSAL ? " after it was refused memory" : "");
}

// A dump's time counts from the agent's start, so a clock that was set since shifts it.
bool EndedProcess::died_in(const proto::Dump& dump) const {
  constexpr uint64_t kClockSlackNs = uint64_t{3600} * 1'000'000'000;
  const auto [earlier, later] = std::minmax({unix_ns, dump.time_unix_ns()});
  return dump.pid() == pid && is_of_death(dump) && dump.process_name() == name &&
         later - earlier < kClockSlackNs;
}

bool is_of_death(const proto::Dump& dump) {
  return dump.cause() == Postmortem::CAUSE_OOM_KILL ||
         dump.cause() == Postmortem::CAUSE_CGROUP_OOM_KILL ||
         dump.cause() == Postmortem::CAUSE_SIGNAL ||
         dump.cause() == Postmortem::CAUSE_EXIT_AFTER_REFUSAL;
}

void EndedProcesses::add(EndedProcess process) {
  const std::lock_guard lock(mutex_);
  std::deque<EndedProcess>& kept = process.death ? deaths_ : others_;
  if (kept.size() == kMaxKept) kept.pop_front();
  kept.push_back(std::move(process));
}

std::vector<EndedProcess> EndedProcesses::list(const Caller& caller) const {
  std::unique_lock lock(mutex_);
  std::vector<EndedProcess> all(deaths_.begin(), deaths_.end());
  all.insert(all.end(), others_.begin(), others_.end());
  lock.unlock();
  std::erase_if(all, [&](const EndedProcess& process) {
    return !AccessRules::may_see_ended(caller, process.owner);
  });
  std::ranges::sort(all, std::greater(), &EndedProcess::unix_ns);
  return all;
}

}  // namespace alloctrace::daemon

#include "daemon/agent/process_discovery.h"

#include <algorithm>

#include "base/clock.h"
#include "engine/process_facts.h"
#include "engine/trace_config_merger.h"
#include "os/cgroups.h"
#include "os/process.h"

namespace alloctrace::daemon {

Status ProcessDiscovery::open() {
  if (scope_.pid != 0) {
    return os::open_process(scope_.pid).map([&](UniqueFd pidfd) { root_ = std::move(pidfd); });
  }
  if (!scope_.cgroup.empty() &&
      access((scope_.host_root + scope_.cgroup + "/cgroup.procs").c_str(), R_OK) != 0) {
    return fail_errno("{} is not a cgroup", scope_.cgroup);
  }
  return engine_.source()
      .follow(engine::EventSource::kWholeHost, engine::InheritMode::kNone)
      .map([&](const engine::Subscription& subscription) { following_.push_back(subscription); });
}

// A family is expensive to list, and gains no member but by the forks that BPF follows.
bool ProcessDiscovery::is_due(uint64_t now_ns) const {
  constexpr uint64_t kNsPerSecond = 1'000'000'000;
  if (!scope_.cgroup.empty()) return now_ns >= listed_ns_ + kNsPerSecond * 9 / 10;
  const bool is_whole =
      scope_.pid != 0 && found_none_ && engine_.source().losses().processes == lost_processes_;
  return now_ns >= listed_ns_ + (is_whole ? 600 : 30) * kNsPerSecond;
}

// Parents come before their children.
std::vector<pid_t> ProcessDiscovery::list() const {
  if (scope_.pid == 0) {
    return scope_.cgroup.empty() ? os::list_processes()
                                 : os::list_cgroup_members(scope_.host_root + scope_.cgroup);
  }
  std::vector<pid_t> family{scope_.pid};
  for (size_t i = 0; i < family.size(); ++i) {
    if (family[i] == getpid()) continue;
    const std::vector<pid_t> children = os::list_children(family[i]);
    family.insert(family.end(), children.begin(), children.end());
  }
  // Its number may since have passed to a stranger.
  return os::has_ended(root_.get()) ? std::vector<pid_t>() : family;
}

bool ProcessDiscovery::adopt(uint32_t pid, const Adopted& adopted) {
  const auto process = static_cast<pid_t>(pid);
  if (process == getpid() || os::read_executable(process).empty()) return false;
  const auto pidfd = os::open_process(process);
  const auto status = os::read_status(process);
  // Tracing the agent's own workers would feed it its own events.
  if (!pidfd || !status || status->parent_pid == getpid()) return false;
  const auto following = engine_.source().follow(process, engine::InheritMode::kThreadsAndChildren);
  if (!following) return false;
  if (*following) following_.push_back(*following);
  if (engine_.options().mapping_source == engine::MappingSource::kLibc)
    static_cast<void>(engine_.probes().attach(pid, {.wrappers = true}, pipeline_.code_of(pid)));
  const auto initial = engine::read_initial_state(pid);
  return pipeline_.call([&](engine::Ingest& ingest) {
    model::Model& model = ingest.model();
    const auto known = model.image_of(pid);
    if (known && model.is_in_scope(*known)) return false;
    // Between vfork and exec it is a part of its parent.
    if (const auto traced = engine_.source().find_process(process); traced && traced->pid != pid)
      return false;
    const auto newest = engine_.configs().start_for_agent(pid);
    // If it ended first, no exit will come to clear its number for the next process.
    if (!initial || !newest || (!known && os::has_ended(pidfd->get()))) {
      ingest.drop_if_unwatched(pid);
      return false;
    }
    const uint64_t now_ns = monotonic_ns();
    const uint64_t age_ns = unix_ns() - std::min(unix_ns(), status->started_unix_ns);
    model.add_to_scope(known.value_or(*newest), now_ns, *initial);
    adopted(pid, known.value_or(*newest), now_ns - std::min(now_ns, age_ns));
    return true;
  });
}

// One that was forked after the listing is in a second one. One that is exiting is in neither, but
// has no memory, and its death is still to be told.
ProcessDiscovery::Images ProcessDiscovery::release_departed(const std::vector<pid_t>& listed,
                                                            Images watched) {
  for (const pid_t pid : listed) watched.erase(static_cast<uint32_t>(pid));
  if (watched.empty()) return {};
  for (const pid_t pid : list()) watched.erase(static_cast<uint32_t>(pid));
  std::erase_if(watched, [](const auto& process) {
    return os::read_executable(static_cast<pid_t>(process.first)).empty();
  });
  for (const auto& process : watched) {
    pipeline_.call([&](engine::Ingest& ingest) {
      ingest.model().remove_from_scope(process.second);
      ingest.drop_if_unwatched(process.first);
    });
  }
  return watched;
}

ProcessDiscovery::Images ProcessDiscovery::discover(const Adopted& adopted) {
  // A process that is being adopted may fork first, so a round that found any is repeated.
  constexpr int kMaxRounds = 4;
  listed_ns_ = monotonic_ns();
  lost_processes_ = engine_.source().losses().processes;
  for (int round = 1;; ++round) {
    const std::vector<pid_t> listed = list();
    Images watched = pipeline_.call([](engine::Ingest& ingest) {
      Images in_scope;
      for (const auto& [pid, image] : ingest.model().running()) {
        if (ingest.model().is_in_scope(image)) in_scope[pid] = image;
      }
      return in_scope;
    });
    bool found_any = false;
    for (const pid_t process : listed) {
      const auto pid = static_cast<uint32_t>(process);
      if (!watched.contains(pid) && adopt(pid, adopted)) found_any = true;
    }
    if (round == 1) found_none_ = !found_any;
    if (found_any && round < kMaxRounds) continue;
    return scope_.cgroup.empty() ? Images() : release_departed(listed, std::move(watched));
  }
}

}  // namespace alloctrace::daemon

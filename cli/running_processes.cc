#include "cli/running_processes.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/terminal.h"
#include "engine/options.h"
#include "os/cgroups.h"
#include "os/process.h"

namespace alloctrace::cli {
namespace {

Result<std::vector<pid_t>> list_family(pid_t pid, bool with_children) {
  if (const auto alive = os::open_process(pid); !alive) return fail(alive.error());
  std::vector<pid_t> family{pid};
  for (size_t i = 0; with_children && i < family.size(); ++i)
    std::ranges::copy(os::list_children(family[i]), std::back_inserter(family));
  return family;
}

std::vector<ProcessIdentity> identities_of(const std::vector<pid_t>& pids) {
  std::vector<ProcessIdentity> all;
  for (const pid_t pid : pids) {
    if (auto identity = os::read_identity(pid)) all.push_back(std::move(*identity));
  }
  return all;
}

// The daemon can name containers whose files this user, or this container, cannot read.
std::vector<ProcessIdentity> identities_in(const proto::ProcessList& list) {
  std::vector<ProcessIdentity> all;
  for (const proto::WatchedProcess& row : list.processes()) {
    const auto status = os::read_status(static_cast<pid_t>(row.pid()));
    if (!status && row.pid() != 0) continue;
    all.push_back({row.pid(), static_cast<uint32_t>(status ? status->parent_pid : 0), row.name(),
                   row.executable(), row.unit(), container_of(row)});
  }
  return all;
}

Result<std::vector<ProcessIdentity>> list_candidates(const ProcessSelection& selection,
                                                     const api::DaemonClient* daemon) {
  if (selection.pid)
    return list_family(static_cast<pid_t>(*selection.pid), selection.children).map(identities_of);
  if (daemon == nullptr) return identities_of(os::list_processes());
  return daemon->processes().map(identities_in);
}

}  // namespace

Result<std::vector<pid_t>> find_processes(const ProcessSelection& selection,
                                          const api::DaemonClient* daemon) {
  // Without the right to, only the paths above our own cgroup are incomplete.
  static_cast<void>(os::enter_cgroup_namespace_of_init());
  if (selection.is_single())
    return list_family(static_cast<pid_t>(selection.pid.value_or(0)), false);
  auto candidates = list_candidates(selection, daemon);
  if (!candidates) return fail(candidates.error());
  std::vector<ProcessIdentity>& all = *candidates;
  std::erase_if(all, [](const auto& one) { return static_cast<pid_t>(one.pid) == getpid(); });
  if (std::ranges::any_of(all,
                          [&](const auto& one) { return one.pid == 0 && selection.matches(one); }))
    tell(selection.describe() +
         " also matches processes outside this PID namespace, which are left out");
  std::erase_if(all, [](const auto& one) { return one.pid == 0; });
  const std::set<uint32_t> chosen = selection.choose(all);
  std::stable_partition(all.begin(), all.end(),
                        [&](auto& one) { return !chosen.contains(one.parent_pid); });
  std::vector<pid_t> pids;
  for (const ProcessIdentity& process : all) {
    if (chosen.contains(process.pid)) pids.push_back(static_cast<pid_t>(process.pid));
  }
  if (pids.empty()) {
    return fail(ErrorKind::kNotFound, "no process {}matches {}",
                daemon != nullptr && !selection.pid ? "that the daemon lists " : "",
                selection.describe());
  }
  if (pids.size() > engine::kMaxCapturedProcesses) {
    return fail(ErrorKind::kLimit, "{} selects {} processes, and the limit is {}",
                selection.describe(), pids.size(), engine::kMaxCapturedProcesses);
  }
  return pids;
}

Result<pid_t> find_one_process(const ProcessSelection& selection) {
  constexpr size_t kMostListed = 20;
  if (selection.is_single()) return static_cast<pid_t>(selection.pid.value_or(0));
  return find_processes(selection).and_then([&](const std::vector<pid_t>& pids) -> Result<pid_t> {
    if (pids.size() == 1) return pids[0];
    return fail(ErrorKind::kInvalid, "{} selects {} processes; choose one with --pid: {}{}",
                selection.describe(), pids.size(),
                fmt::join(std::span(pids).first(std::min(pids.size(), kMostListed)), ", "),
                pids.size() > kMostListed ? ", ..." : "");
  });
}

std::string describe_process(pid_t pid) {
  const auto status = os::read_status(pid);
  return fmt::format("{} (PID {})", status ? status->name : "process", pid);
}

}  // namespace alloctrace::cli

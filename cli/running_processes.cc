#include "cli/running_processes.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/options.h"
#include "os/cgroups.h"
#include "os/process.h"

namespace alloctrace::cli {
namespace {

Result<std::vector<pid_t>> list_candidates(const ProcessSelection& selection,
                                           const api::DaemonClient* daemon) {
  if (selection.pid) {
    const auto pid = static_cast<pid_t>(*selection.pid);
    if (const auto alive = os::open_process(pid); !alive) return fail(alive.error());
    std::vector<pid_t> family{pid};
    for (size_t i = 0; selection.children && i < family.size(); ++i)
      std::ranges::copy(os::list_children(family[i]), std::back_inserter(family));
    return family;
  }
  if (daemon == nullptr) return os::list_processes();
  return daemon->processes().map([](const proto::ProcessList& list) {
    std::vector<pid_t> pids;
    for (const auto& process : list.processes()) pids.push_back(static_cast<pid_t>(process.pid()));
    return pids;
  });
}

}  // namespace

Result<std::vector<pid_t>> find_processes(const ProcessSelection& selection,
                                          const api::DaemonClient* daemon) {
  auto candidates = list_candidates(selection, daemon);
  if (!candidates || selection.is_single()) return candidates;
  std::vector<ProcessIdentity> all;
  for (const pid_t pid : *candidates) {
    auto identity = os::read_identity(pid);
    if (identity && pid != getpid()) all.push_back(std::move(*identity));
  }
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

#include "os/containers/containers.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/clock.h"
#include "os/cgroups.h"
#include "os/containers/runtime_files.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

// By the cgroup's path. The ID would not do: any user can give a cgroup another container's.
class KnownContainers {
 public:
  struct Entry {
    Container container;
    bool is_named = false;
    uint64_t until_ns = 0;
    uint64_t pause_ns = 0;
  };

  std::optional<Entry> find(const std::string& path) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(path);
    return found != entries_.end() ? std::optional(found->second) : std::nullopt;
  }

  void keep(const std::string& path, const Entry& entry) {
    constexpr size_t kMaxKnownContainers = 4096;
    const std::lock_guard lock(mutex_);
    if (entries_.size() == kMaxKnownContainers) entries_.clear();
    entries_[path] = entry;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

KnownContainers& known_containers() {
  static auto* const known = new KnownContainers;  // other threads may outlive main()
  return *known;
}

// The monitor is the nearest ancestor outside the container, but for a runtime that is starting it.
std::optional<Container> ask_monitor(pid_t pid, const ContainerCgroup& cgroup) {
  constexpr int kMaxAncestors = 64, kMaxOutside = 3;
  for (int depth = 0, outside = 0; depth < kMaxAncestors && outside < kMaxOutside; ++depth) {
    pid = read_status(pid).value_or(ProcessStatus()).parent_pid;
    if (pid <= 1) break;
    if (read_cgroup_info(pid).container.path == cgroup.path) continue;
    ++outside;
    std::error_code gone;
    const UniqueFd root = open_root(pid);
    const auto status = read_status(pid);
    if (!root || !status) continue;
    const ContainerMonitor monitor{
        root.get(), std::filesystem::read_symlink(fmt::format("/proc/{}/cwd", pid), gone),
        read_arguments(pid), status->user};
    if (auto container = read_container_files(monitor, cgroup.key)) return container;
  }
  return {};
}

// Through process 1, so that a daemon in a pod needs no mount for it.
std::optional<Container> ask_kubelet(const ContainerCgroup& cgroup) {
  if (cgroup.kind != ContainerCgroup::Kind::kId ||
      cgroup.path.find("kubepods") == std::string::npos) {
    return {};
  }
  return find_in_container_logs("/proc/1/root/var/log/containers", cgroup.key);
}

Container by_cgroup_alone(const ContainerCgroup& cgroup) {
  if (cgroup.kind == ContainerCgroup::Kind::kMachine) return {.name = cgroup.key};
  if (cgroup.kind != ContainerCgroup::Kind::kId) return {};
  return {.name = cgroup.key.substr(0, kShortContainerIdDigits), .id = cgroup.key};
}

}  // namespace

Container find_container(pid_t pid, const ContainerCgroup& cgroup) {
  using Kind = ContainerCgroup::Kind;
  constexpr uint64_t kLongestNs = 300'000'000'000, kShortestNs = 1'000'000'000;
  if (cgroup.kind == Kind::kNone || cgroup.kind == Kind::kMachine) return by_cgroup_alone(cgroup);
  auto entry = known_containers()
                   .find(cgroup.path)
                   .value_or(KnownContainers::Entry{by_cgroup_alone(cgroup)});
  const uint64_t now_ns = monotonic_ns();
  if (now_ns < entry.until_ns) return entry.container;
  auto found = ask_monitor(pid, cgroup);
  if (!found && !entry.is_named) found = ask_kubelet(cgroup);
  if (found) entry = {*std::move(found), true};
  entry.pause_ns =
      entry.is_named ? kLongestNs : std::clamp(2 * entry.pause_ns, kShortestNs, kLongestNs);
  entry.until_ns = now_ns + entry.pause_ns;
  known_containers().keep(cgroup.path, entry);
  return entry.container;
}

Container recall_container(const ContainerCgroup& cgroup) {
  const auto entry = known_containers().find(cgroup.path);
  if (entry && entry->is_named) return entry->container;
  return ask_kubelet(cgroup).value_or(by_cgroup_alone(cgroup));
}

}  // namespace alloctrace::os

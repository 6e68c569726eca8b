#include "os/cgroups.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "os/containers/containers.h"
#include "os/proc_text.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

constexpr size_t kMaxListBytes = size_t{64} << 20;

void append_pids(const std::string& path, char separator, std::vector<pid_t>& pids) {
  const std::string text = read_file(path, kMaxListBytes).value_or("");
  for (std::string_view rest = text; !rest.empty();) {
    if (const auto pid = static_cast<pid_t>(to_number(take_until(rest, separator))))
      pids.push_back(pid);
  }
}

}  // namespace

// On a host that still has cgroup v1, the unified hierarchy may be all but unused, or may name only
// the runtime that started a container.
CgroupInfo parse_cgroup_info(std::string_view proc_cgroup) {
  std::string_view unified, of_systemd, of_memory;
  while (!proc_cgroup.empty()) {
    std::string_view line = take_until(proc_cgroup, '\n');
    take_until(line, ':');
    const std::string_view controllers = take_until(line, ':');
    if (controllers.empty()) unified = line;
    if (controllers == "name=systemd") of_systemd = line;
    if (controllers == "memory") of_memory = line;
  }
  std::string_view path = unified.size() > 1 || of_systemd.empty() ? unified : of_systemd;
  ContainerCgroup container = container_in_cgroup(path);
  for (const std::string_view other : {of_systemd, of_memory}) {
    ContainerCgroup found = container_in_cgroup(other);
    if (container.is_certain() || !found.is_certain()) continue;
    path = other;
    container = std::move(found);
  }
  CgroupInfo info{printable(path), "", std::move(container)};
  while (!path.empty()) {
    const std::string_view name = take_until(path, '/');
    if (name.ends_with(".service") || name.ends_with(".scope")) info.unit = printable(name);
  }
  return info;
}

CgroupInfo read_cgroup_info(pid_t pid) { return parse_cgroup_info(read_proc_file(pid, "cgroup")); }

std::optional<std::string> read_unified_cgroup(pid_t pid) {
  // A cgroup's name cannot hold a newline.
  const std::string text = read_proc_file(pid, "cgroup");
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = take_until(rest, '\n');
    if (line.starts_with("0::")) return std::string(line.substr(3));
  }
  return std::nullopt;
}

Result<bool> enter_cgroup_namespace_of_init() {
  constexpr ino_t kHostCgroupNamespace = 0xeffffffb;
  struct stat own {};
  if (stat("/proc/self/ns/cgroup", &own) != 0 || own.st_ino == kHostCgroupNamespace ||
      shares_our_namespace(1, "cgroup")) {
    return false;
  }
  const UniqueFd init(open("/proc/1/ns/cgroup", O_RDONLY | O_CLOEXEC));
  if (!init || setns(init.get(), CLONE_NEWCGROUP) != 0)
    return fail_errno("cannot enter the cgroup namespace of process 1");
  // Or recordings would give the container's name for the host's.
  setns(UniqueFd(open("/proc/1/ns/uts", O_RDONLY | O_CLOEXEC)).get(), CLONE_NEWUTS);
  return true;
}

std::vector<pid_t> list_processes() { return list_numbered("/proc"); }

std::optional<ProcessIdentity> read_identity(pid_t pid) {
  const auto status = read_status(pid);
  if (!status || !status->anonymous_bytes) return std::nullopt;
  CgroupInfo placement = read_cgroup_info(pid);
  return ProcessIdentity{static_cast<uint32_t>(pid),
                         static_cast<uint32_t>(status->parent_pid),
                         status->name,
                         read_executable(pid),
                         std::move(placement.unit),
                         find_container(pid, placement.container)};
}

std::vector<pid_t> list_children(pid_t pid) {
  std::vector<pid_t> children;
  for (const pid_t thread : list_threads(pid)) {
    append_pids(fmt::format("/proc/{}/task/{}/children", pid, thread), ' ', children);
  }
  return children;
}

std::vector<pid_t> list_cgroup_members(const std::string& folder) {
  std::vector<pid_t> members;
  for (std::vector<std::filesystem::path> waiting{folder}; !waiting.empty();) {
    const std::filesystem::path current = std::move(waiting.back());
    waiting.pop_back();
    append_pids(current / "cgroup.procs", '\n', members);
    std::error_code gone;
    for (std::filesystem::directory_iterator entry(current, gone), end; entry != end;
         entry.increment(gone)) {
      if (entry->is_directory(gone)) waiting.push_back(entry->path());
    }
  }
  return members;
}

}  // namespace alloctrace::os

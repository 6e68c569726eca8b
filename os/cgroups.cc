#include "os/cgroups.h"

#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "os/proc_text.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

constexpr size_t kMaxListBytes = size_t{64} << 20;

// Docker, containerd, CRI-O and Podman name a cgroup after the ID; LXC and machined after the name.
std::string_view container_in(std::string_view name) {
  if (name.ends_with(".scope")) name.remove_suffix(6);
  for (const std::string_view prefix : {"lxc.payload.", "machine-"}) {
    if (name.starts_with(prefix) && !name.ends_with(".slice")) return name.substr(prefix.size());
  }
  const std::string_view id = name.substr(name.find_last_not_of("0123456789abcdef") + 1);
  const bool is_monitor = name.find("conmon") != std::string_view::npos;
  return id.size() == kContainerIdDigits && !is_monitor ? id.substr(0, kShortContainerIdDigits)
                                                        : "";
}

void append_pids(const std::string& path, char separator, std::vector<pid_t>& pids) {
  const std::string text = read_file(path, kMaxListBytes).value_or("");
  for (std::string_view rest = text; !rest.empty();) {
    if (const auto pid = static_cast<pid_t>(to_number(take_until(rest, separator))))
      pids.push_back(pid);
  }
}

}  // namespace

CgroupInfo parse_cgroup_info(std::string_view proc_cgroup) {
  // On a host that still has cgroup v1, the unified hierarchy may be all but unused.
  std::string_view path;
  while (!proc_cgroup.empty()) {
    std::string_view line = take_until(proc_cgroup, '\n');
    take_until(line, ':');
    const std::string_view controllers = take_until(line, ':');
    if (controllers.empty() ? line != "/" || path.empty() : controllers == "name=systemd")
      path = line;
  }
  CgroupInfo info{printable(path)};
  while (!path.empty()) {
    const std::string_view name = take_until(path, '/');
    if (name.ends_with(".service") || name.ends_with(".scope")) info.unit = printable(name);
    if (const auto container = container_in(name); !container.empty()) {
      info.container = printable(container);
    }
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
                         std::move(placement.container)};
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

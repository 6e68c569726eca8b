// Which processes there are, and what each belongs to.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/process_selection.h"
#include "base/result.h"
#include "os/containers/container_cgroup.h"

namespace alloctrace::os {

// The texts are printable. Each is empty when there is none.
struct CgroupInfo {
  std::string cgroup;
  std::string unit;  // the innermost systemd service or scope
  ContainerCgroup container;
};

CgroupInfo parse_cgroup_info(std::string_view proc_cgroup);
CgroupInfo read_cgroup_info(pid_t pid);
// Its path in the cgroup v2 hierarchy, exactly as the kernel gives it.
std::optional<std::string> read_unified_cgroup(pid_t pid);

// The kernel gives paths from the root of the reader's cgroup namespace, and a container has its
// own. This moves the calling thread, and those that it starts, to process 1's, and to its host
// name. True if it had to.
Result<bool> enter_cgroup_namespace_of_init();

// Kernel threads too.
std::vector<pid_t> list_processes();
// Nothing for a kernel thread, or one that has ended.
std::optional<ProcessIdentity> read_identity(pid_t pid);
std::vector<pid_t> list_children(pid_t pid);
// In that folder of the cgroup hierarchy and those below it.
std::vector<pid_t> list_cgroup_members(const std::string& folder);

}  // namespace alloctrace::os

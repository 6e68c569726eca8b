#include "daemon/access/scope_boundary.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <filesystem>

#include "base/text.h"
#include "os/cgroups.h"
#include "os/self.h"

namespace alloctrace::daemon {
namespace {

Result<std::string> find_cgroup_root(const std::string& host_root) {
  for (const char* path : {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}) {
    struct statfs info {};
    if (statfs((host_root + path).c_str(), &info) == 0 && info.f_type == CGROUP2_SUPER_MAGIC)
      return path;
  }
  return fail(ErrorKind::kUnsupported, "--scope-cgroup needs cgroup v2 mounted at /sys/fs/cgroup");
}

}  // namespace

Result<ScopeBoundary> ScopeBoundary::open(const Scope& scope) {
  ScopeBoundary boundary;
  const auto has_moved = os::enter_cgroup_namespace_of_init();
  if (!has_moved) {
    return fail(has_moved.error().kind,
                "{}, so units and containers would be misnamed; give the daemon CAP_SYS_ADMIN and "
                "CAP_SYS_PTRACE, or start it in the host's (--cgroupns=host)",
                has_moved.error().message);
  }
  // Our own mount then shows only the container's part of the hierarchy.
  if (*has_moved) boundary.scope_.host_root = "/proc/1/root";
  const std::string& host_root = boundary.scope_.host_root;
  if (scope.pid != 0) {
    auto ancestor = os::PinnedProcess::open(scope.pid);
    if (!ancestor) return fail(ancestor.error().kind, "--scope-pid: {}", ancestor.error().message);
    boundary.ancestor_ = *std::move(ancestor);
    boundary.scope_.pid = scope.pid;
  } else if (!scope.cgroup.empty()) {
    const auto root = find_cgroup_root(host_root);
    if (!root) return fail(root.error());
    const std::string given =
        scope.cgroup.starts_with(*root) ? scope.cgroup : *root + "/" + scope.cgroup;
    std::error_code error;
    const std::string folder = std::filesystem::path(given + "/").lexically_normal().parent_path();
    if (!(folder + "/").starts_with(*root + "/") ||
        !std::filesystem::is_directory(host_root + folder, error)) {
      return fail(ErrorKind::kNotFound, "--scope-cgroup: there is no cgroup {} under {}",
                  printable(scope.cgroup), *root);
    }
    boundary.scope_.cgroup = folder;
    boundary.cgroup_ = folder.substr(root->size()) + "/";
  }
  return boundary;
}

bool ScopeBoundary::holds(const os::PinnedProcess& process) const {
  if (ancestor_) return process.descends_from(*ancestor_);
  if (cgroup_.empty()) return true;
  const auto cgroup = os::read_unified_cgroup(process.pid());
  return cgroup && (*cgroup + "/").starts_with(cgroup_) && !process.ended();
}

std::string ScopeBoundary::describe() const {
  if (!cgroup_.empty())
    return fmt::format("cgroup {} and those below it", printable(scope_.cgroup));
  if (!ancestor_) {
    return os::own_pid_namespace().value_or(0) == 0
               ? "the whole host"
               : "its own PID namespace, which is not the host's (see --pid=host, or hostPID)";
  }
  return fmt::format("process {}{} and its descendants", scope_.pid,
                     ancestor_->ended() ? ", which has ended," : "");
}

}  // namespace alloctrace::daemon

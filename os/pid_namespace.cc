#include "os/pid_namespace.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <vector>

#include "os/cgroups.h"
#include "os/proc_text.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

// In our namespace first, and in its own last.
std::vector<pid_t> read_namespace_pids(pid_t pid) {
  const std::string status = read_proc_file(pid, "status");
  std::vector<pid_t> pids;
  for (std::string_view rest = Fields(status).find("NSpid").value_or(""); !rest.empty();)
    pids.push_back(static_cast<pid_t>(to_number(take_until(rest, '\t'))));
  return pids;
}

UniqueFd open_pid_namespace(pid_t pid) {
  return UniqueFd(open(fmt::format("/proc/{}/ns/pid", pid).c_str(), O_RDONLY | O_CLOEXEC));
}

ino_t inode_of(const UniqueFd& file) {
  struct stat info {};
  return fstat(file.get(), &info) == 0 ? info.st_ino : 0;
}

}  // namespace

Result<PidNamespace> PidNamespace::of(pid_t pid) {
  PidNamespace found;
  if (shares_our_namespace(pid, "pid")) return found;
  found.file_ = open_pid_namespace(pid);
  found.inode_ = inode_of(found.file_);
  const size_t levels = read_namespace_pids(pid).size();
  if (found.inode_ == 0 || levels < 2)
    return fail(ErrorKind::kNotFound, "cannot read the PID namespace of process {}", pid);
  found.level_ = levels - 1;
  return found;
}

std::optional<pid_t> PidNamespace::from_ours(pid_t pid) const {
  if (is_ours()) return pid;
  const std::vector<pid_t> pids = read_namespace_pids(pid);
  if (pids.size() <= level_) return {};
  UniqueFd file = open_pid_namespace(pid);
  for (size_t level = pids.size() - 1; level > level_; --level)
    file = UniqueFd(ioctl(file.get(), NS_GET_PARENT));
  return inode_of(file) == inode_ ? std::optional(pids[level_]) : std::nullopt;
}

std::optional<pid_t> PidNamespace::to_ours(pid_t pid) {
  if (is_ours()) return pid;
  if (!ours_) {
    ours_.emplace();
    for (const pid_t each : list_processes()) {
      if (const auto theirs = from_ours(each)) ours_->emplace(*theirs, each);
    }
  }
  const auto found = ours_->find(pid);
  return found != ours_->end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace alloctrace::os

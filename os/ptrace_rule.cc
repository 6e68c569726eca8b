#include "os/ptrace_rule.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/files.h"
#include "os/proc_text.h"

namespace alloctrace::os {
namespace {

// The real, effective and saved ID.
bool read_ids(std::optional<std::string_view> line, std::array<uint32_t, 3>& ids) {
  for (uint32_t& id : ids) {
    if (!line || line->empty()) return false;
    id = static_cast<uint32_t>(to_number(take_until(*line, '\t')));
  }
  return true;
}

bool is_our_user_namespace(const UniqueFd& space) {
  struct stat ours {};
  struct stat theirs {};
  return stat("/proc/self/ns/user", &ours) == 0 && fstat(space.get(), &theirs) == 0 &&
         ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

void read_user_namespace(int folder, Credentials& credentials) {
  UniqueFd space(openat(folder, "ns/user", O_RDONLY | O_CLOEXEC));
  // A kernel without user namespaces has no such file.
  credentials.in_our_user_namespace =
      space ? is_our_user_namespace(space) : access("/proc/self/ns/user", F_OK) != 0;
  while (space && !credentials.in_our_user_namespace) {
    UniqueFd parent(ioctl(space.get(), NS_GET_PARENT));
    if (uid_t owner = 0;
        is_our_user_namespace(parent) && ioctl(space.get(), NS_GET_OWNER_UID, &owner) == 0) {
      credentials.namespace_owner = owner;
      return;
    }
    space = std::move(parent);
  }
}

}  // namespace

std::optional<Credentials> read_credentials(pid_t pid) {
  const UniqueFd folder(open(fmt::format("/proc/{}", pid).c_str(), O_PATH | O_CLOEXEC));
  const UniqueFd file(openat(folder.get(), "status", O_RDONLY | O_CLOEXEC));
  struct stat owner {};
  if (!file || fstat(file.get(), &owner) != 0) return {};
  Credentials found;
  read_user_namespace(folder.get(), found);
  // Read last: if the process has memory now, then the rest was not read from one that was ending.
  const std::string status = read_all(file.get(), size_t{1} << 20, "status").value_or("");
  const Fields fields(status);
  if (!fields.find("VmSize") || !fields.find("CapPrm") || !fields.find("CapAmb") ||
      !read_ids(fields.find("Uid"), found.users) || !read_ids(fields.find("Gid"), found.groups)) {
    return {};
  }
  found.permitted_capabilities = fields.number("CapPrm", 16);
  found.ambient_capabilities = fields.number("CapAmb", 16);
  for (std::string_view rest = fields.find("Groups").value_or(""); !rest.empty();) {
    const std::string_view group = take_until(rest, ' ');
    if (!group.empty()) found.supplementary_groups.push_back(static_cast<gid_t>(to_number(group)));
  }
  // The files of a process that is not dumpable are root's, so root's own processes cannot be told.
  found.dumpable = owner.st_uid == found.users[1] && owner.st_uid != 0;
  return found;
}

bool belongs_to(const Credentials& target, const Tracer& tracer) {
  return target.users[0] == tracer.user || target.namespace_owner == tracer.user;
}

Status check_ptrace(const Tracer& tracer, const Credentials& target) {
  if (target.namespace_owner != tracer.user) {
    if (std::ranges::count(target.users, tracer.user) != 3 ||
        std::ranges::count(target.groups, tracer.group) != 3) {
      return fail(ErrorKind::kDenied, "runs with a user or group ID that is not yours");
    }
    if (!target.in_our_user_namespace) {
      return fail(ErrorKind::kDenied, "is in a user namespace that is not yours");
    }
    if ((target.permitted_capabilities & ~tracer.capabilities) != 0) {
      return fail(ErrorKind::kDenied, "holds capabilities that you lack");
    }
  }
  if (!target.dumpable) return fail(ErrorKind::kDenied, "is not dumpable");
  return {};
}

Status check_yama(int scope, const Credentials& target, bool descends_from_tracer) {
  // Past check_ptrace(), a process in another user namespace is in one that the tracer owns.
  const bool capable = !target.in_our_user_namespace;
  if (scope == 0 || (scope == 1 && descends_from_tracer) || (scope <= 2 && capable)) return {};
  return fail(ErrorKind::kDenied, "is out of your reach while kernel.yama.ptrace_scope is {}",
              scope);
}

int read_yama_scope() {
  constexpr int kStrictest = 3;
  const auto text = read_file("/proc/sys/kernel/yama/ptrace_scope", 64);
  if (!text) return text.error().kind == ErrorKind::kNotFound ? 0 : kStrictest;
  return text->empty() ? kStrictest : static_cast<int>(to_number(*text));
}

}  // namespace alloctrace::os

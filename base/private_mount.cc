#include "base/private_mount.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <thread>

#include "base/files.h"

namespace alloctrace {
namespace {

uint64_t mount_id(int fd, const char* path) {
  struct statx info {};
  statx(fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &info);
  return info.stx_mnt_id;
}

UniqueFd clone_mount(int fd, const char* path) {
  return UniqueFd(
      open_tree(fd, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_NO_AUTOMOUNT));
}

// Works only for a mount of the calling thread's namespace. `file` is closed as soon as there is a
// `clone`, since an `umount` may be on its way.
bool release_mount(UniqueFd& file, UniqueFd& clone) {
  if (mount_id(file.get(), "") == mount_id(AT_FDCWD, "/")) return true;
  clone = clone_mount(file.get(), "");
  if (clone) file.reset();
  return static_cast<bool>(clone);
}

}  // namespace

bool move_to_private_mount(UniqueFd& file, const UniqueFd& mount_namespace) {
  const int flags = fcntl(file.get(), F_GETFL);
  UniqueFd clone;
  bool released = release_mount(file, clone);
  if (!released && errno == EINVAL) {
    // Entering a namespace changes the root folder, so it is done on a thread that ends there.
    std::thread([&] {
      const std::string path = fmt::format("/proc/{}/ns/mnt", getppid());
      const UniqueFd parents(open(path.c_str(), O_RDONLY | O_CLOEXEC));
      if (unshare(CLONE_FS) != 0) return;
      for (const int candidate : {mount_namespace.get(), parents.get()}) {
        released = released || (setns(candidate, CLONE_NEWNS) == 0 && release_mount(file, clone));
      }
    }).join();
  }
  // Closing `clone` takes the mount out of its peer group, so no later unmount propagates to it.
  if (clone) file.reset(open(path_of_fd(clone.get()).c_str(), flags | O_CLOEXEC));
  return released && file;
}

UniqueFd find_through_private_mount(const std::string& path) {
  open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_XDEV};
  UniqueFd found(static_cast<int>(syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how)));
  if (found || errno == ENOENT) return found;
  found = clone_mount(AT_FDCWD, path.c_str());
  if (found || errno == ENOENT) return found;
  return UniqueFd(open(path.c_str(), O_PATH | O_CLOEXEC));
}

bool is_on_removable_storage(int fd) {
  struct stat file {};
  if (fstat(fd, &file) != 0) return false;
  // A daemon in a container has a root of its own.
  for (const char* permanent : {"/", "/usr", "/proc/1/root", "/proc/1/root/usr"}) {
    struct stat folder {};
    if (stat(permanent, &folder) == 0 && folder.st_dev == file.st_dev) return false;
  }
  struct statfs system {};
  return fstatfs(fd, &system) != 0 ||
         (system.f_type != TMPFS_MAGIC && system.f_type != OVERLAYFS_SUPER_MAGIC);
}

}  // namespace alloctrace

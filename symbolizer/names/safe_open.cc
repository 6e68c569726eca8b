#include "symbolizer/names/safe_open.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <array>
#include <cstring>

#include "base/files.h"
#include "base/in_root.h"
#include "base/private_mount.h"

namespace alloctrace::symbolizer::names {
namespace {

UniqueFd open_path(int root_fd, const std::string& path, int flags) {
  if (root_fd < 0) return UniqueFd(open(path.c_str(), flags | O_CLOEXEC));
  return open_in_root(root_fd, path, flags);
}

bool stores_bytes(int fd) {
  struct stat info {};
  struct statfs system {};
  if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode) || fstatfs(fd, &system) != 0) return false;
  switch (system.f_type) {
    case PROC_SUPER_MAGIC:
    case SYSFS_MAGIC:
    case DEBUGFS_MAGIC:
    case TRACEFS_MAGIC: return false;
    default: return info.st_size > 0;  // the files of the kernel's other interfaces have no size
  }
}

}  // namespace

UniqueFd open_stored_file(int root_fd, const std::string& path) {
  // O_PATH reaches no driver, and reopening the descriptor leaves no time to swap the file.
  const UniqueFd found = open_path(root_fd, path, O_PATH);
  if (!found || !stores_bytes(found.get())) return {};
  // Without O_NONBLOCK, its owner's lease would hold us up.
  return UniqueFd(open(path_of_fd(found.get()).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

UniqueFd open_elf_file(int root_fd, const std::string& path) {
  UniqueFd fd = open_stored_file(root_fd, path);
  std::array<char, SELFMAG> magic{};
  if (!fd || pread(fd.get(), magic.data(), SELFMAG, 0) != SELFMAG ||
      std::memcmp(magic.data(), ELFMAG, SELFMAG) != 0) {
    return {};
  }
  move_to_private_mount(fd);  // the worker keeps it mapped
  return fd;
}

UniqueFd open_directory(int root_fd, const std::string& path) {
  return open_path(root_fd, path, O_RDONLY | O_DIRECTORY);
}

}  // namespace alloctrace::symbolizer::names

// An open file makes `umount` of its mount fail as busy. The same file opened through a private
// copy of that mount, attached nowhere, does not. It still keeps the file system alive.
#pragma once

#include <string>

#include "base/unique_fd.h"

namespace alloctrace {

// Reopens a file or a folder through a private mount, unless its own is the root of a mount
// namespace and so cannot be unmounted. A folder loses the mounts below it. The mount is looked for
// in our namespace, in `mount_namespace` if that is open, and in our parent's.
// False if `file` was left as it is and may keep a mount busy, or could not be reopened and is
// closed.
bool move_to_private_mount(UniqueFd& file, const UniqueFd& mount_namespace = {});

// Opens an absolute path with O_PATH. A mount on the way is in use for only one system call.
UniqueFd find_through_private_mount(const std::string& path);

// Whether holding `fd` could keep a disk or a server from being released.
bool is_on_removable_storage(int fd);

}  // namespace alloctrace

#pragma once

#include <string>

#include "base/unique_fd.h"

// Opening paths that another user chose, as root. `root_fd` is the folder that "/", ".." and
// symbolic links stay inside, or -1 for our own root. A failure gives an empty descriptor.
namespace alloctrace::symbolizer::names {

// Only a regular file that stores its bytes: never a FIFO, a device or a file of /proc or /sys,
// where opening or reading can block or act.
UniqueFd open_stored_file(int root_fd, const std::string& path);

// The same, if it begins as ELF does, so that the worker is handed no other secret of root's.
UniqueFd open_elf_file(int root_fd, const std::string& path);

UniqueFd open_directory(int root_fd, const std::string& path);

}  // namespace alloctrace::symbolizer::names

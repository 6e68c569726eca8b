#pragma once

#include <string>

#include "base/unique_fd.h"

namespace alloctrace {

// Opens `path` as a process would whose root is `root_fd`: neither ".." nor a link leads out.
UniqueFd open_in_root(int root_fd, const std::string& path, int flags);

}  // namespace alloctrace

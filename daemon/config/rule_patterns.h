// A rule's conditions as people write them, turned into what the kernel says of a process.
#pragma once

#include <optional>
#include <string>

#include "base/result.h"

namespace alloctrace::daemon {

// Also takes the folder under /sys/fs/cgroup, and a slash too many or too few at either end.
Result<std::string> parse_cgroup_pattern(const std::string& text);

// Also takes a whole ID, of which a process has only the start.
Result<std::string> parse_container_pattern(const std::string& text);

// Where a path or a command's name leads, if that is through a link, as python3 and /bin/sh are.
std::optional<std::string> program_behind_link(const std::string& pattern);

}  // namespace alloctrace::daemon

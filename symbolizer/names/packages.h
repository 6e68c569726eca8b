#pragma once

#include <string>
#include <vector>

namespace alloctrace::symbolizer::names {

// For each path, the Debian package that owns it or "", from dpkg's lists of files under
// `root_fd` (-1 for our own root).
std::vector<std::string> owning_packages(int root_fd, const std::vector<std::string>& paths);

}  // namespace alloctrace::symbolizer::names

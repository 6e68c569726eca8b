#include "cli/default_output.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <ctime>

namespace alloctrace::cli {

std::string default_output(std::string name, pid_t pid) {
  std::ranges::replace_if(
      name,
      [](unsigned char c) { return c > '~' || (std::isalnum(c) == 0 && c != '-' && c != '+'); },
      '_');
  if (name.starts_with('-')) name[0] = '_';
  if (pid != 0) name += fmt::format(".{}", pid);
  return fmt::format("{}.{:%Y%m%d-%H%M%S}.alloctrace", name, fmt::localtime(time(nullptr)));
}

}  // namespace alloctrace::cli

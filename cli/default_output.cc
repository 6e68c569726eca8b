#include "cli/default_output.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>

namespace alloctrace::cli {

std::string default_output(std::string name, pid_t pid) {
  std::ranges::replace_if(
      name,
      [](unsigned char c) { return c > '~' || (std::isalnum(c) == 0 && c != '-' && c != '+'); },
      '_');
  if (name.starts_with('-')) name[0] = '_';
  if (pid != 0) name += fmt::format(".{}", pid);
  const time_t now = time(nullptr);
  tm local{};
  std::array<char, 32> stamp{};
  strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  return fmt::format("{}.{}.alloctrace", name, stamp.data());
}

}  // namespace alloctrace::cli

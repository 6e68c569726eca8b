#pragma once

#include <string_view>

namespace alloctrace {

// What the kernel appends to the path of a file that has been removed, as by an upgrade.
inline constexpr std::string_view kDeletedMark = " (deleted)";

constexpr std::string_view without_deleted_mark(std::string_view path) {
  if (path.ends_with(kDeletedMark)) path.remove_suffix(kDeletedMark.size());
  return path;
}

}  // namespace alloctrace

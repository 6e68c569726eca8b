#include "os/proc_text.h"

#include <algorithm>
#include <charconv>

#include "base/files.h"

namespace alloctrace::os {

std::string read_proc_file(const std::string& path) {
  return read_file(path, size_t{4} << 20).value_or("");
}

std::string read_proc_file(pid_t pid, std::string_view name) {
  return read_proc_file(fmt::format("/proc/{}/{}", pid, name));
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

uint64_t to_number(std::string_view text, int base) {
  text = trim_start(text);
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

std::optional<std::string_view> Fields::find(std::string_view key) const {
  for (std::string_view rest = text_; !rest.empty();) {
    const std::string_view line = take_until(rest, '\n');
    if (line.starts_with(key) && line.substr(key.size()).starts_with(':')) {
      return trim_start(line.substr(key.size() + 1));
    }
  }
  return std::nullopt;
}

}  // namespace alloctrace::os

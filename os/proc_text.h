// Taking the text of /proc files apart.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace alloctrace::os {

// The text of a small file, or "" if it cannot be read, as when its process has gone.
std::string read_proc_file(const std::string& path);
std::string read_proc_file(pid_t pid, std::string_view name);

// Consumes up to and including the next `separator`.
std::string_view take_until(std::string_view& text, char separator);

std::string_view trim_start(std::string_view text);

// Of the digits at its start; 0 if there are none.
uint64_t to_number(std::string_view text, int base = 10);

// Lines of "key: value", as in status, meminfo, fdinfo and smaps. The kernel escapes newlines in
// names, so a process cannot forge a line. It refers to `text`.
class Fields {
 public:
  Fields() = default;
  explicit Fields(std::string_view text) : text_(text) {}

  std::optional<std::string_view> find(std::string_view key) const;

  // These give 0 for a key that is absent.
  uint64_t number(std::string_view key, int base = 10) const {
    return to_number(find(key).value_or(""), base);
  }
  uint64_t bytes(std::string_view key) const { return number(key) * 1024; }  // of a value in kB

 private:
  std::string_view text_;
};

}  // namespace alloctrace::os

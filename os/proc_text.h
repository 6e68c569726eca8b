// Taking the text of /proc files apart.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace alloctrace::os {

// Consumes up to and including the next `separator`.
inline std::string_view take_until(std::string_view& text, char separator) {
  const auto end = static_cast<size_t>(std::ranges::find(text, separator) - text.begin());
  const std::string_view taken = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return taken;
}

inline std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

// Of the digits at its start; 0 if there are none.
inline uint64_t to_number(std::string_view text, int base = 10) {
  text = trim_start(text);
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

}  // namespace alloctrace::os

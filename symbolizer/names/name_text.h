#pragma once

#include <string>
#include <string_view>

#include "base/text.h"

namespace alloctrace::symbolizer::names {

inline constexpr size_t kMaxNameBytes = 4096;

// A name or path as a recording holds it: printable, and ending in "..." where it was cut.
inline std::string name_text(std::string_view bytes) {
  std::string text = printable(bytes.substr(0, kMaxNameBytes + 4));
  if (text.size() <= kMaxNameBytes) return text;
  size_t length = kMaxNameBytes - 3;
  while ((text[length] & 0xc0) == 0x80) --length;  // not inside a UTF-8 character
  text.resize(length);
  return text + "...";
}

}  // namespace alloctrace::symbolizer::names

#pragma once

#include <string>
#include <string_view>

#include "base/stable_hash.h"
#include "base/text.h"

namespace alloctrace::symbolizer::names {

inline constexpr size_t kMaxNameBytes = 4096;

// A name or path as a recording holds it: printable, and of bounded length. Reports know a function
// by its name, so one that is cut ends in a hash of the whole.
inline std::string name_text(std::string_view bytes) {
  std::string text = printable(bytes.substr(0, kMaxNameBytes + 4));
  if (text.size() <= kMaxNameBytes) return text;
  const std::string ending = "..." + distinguishing_suffix(bytes);
  size_t length = kMaxNameBytes - ending.size();
  while ((text[length] & 0xc0) == 0x80) --length;  // not inside a UTF-8 character
  text.resize(length);
  return text + ending;
}

}  // namespace alloctrace::symbolizer::names

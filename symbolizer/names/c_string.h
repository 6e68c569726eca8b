#pragma once

#include <cstdint>
#include <string_view>

#include "symbolizer/elf/byte_reader.h"

namespace alloctrace::symbolizer::names {

// Both give "" for a string that has no end.
inline std::string_view read_c_string(ByteReader& in) {
  const std::string_view text = in.take(in.rest().find('\0'));
  in.take(1);
  return text;
}

inline std::string_view c_string_at(std::string_view bytes, uint64_t offset) {
  ByteReader in(clamped(bytes, offset));
  return read_c_string(in);
}

}  // namespace alloctrace::symbolizer::names

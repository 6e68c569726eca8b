#pragma once

#include <string>
#include <string_view>

namespace alloctrace {

// `bytes` as one line of valid UTF-8 that is safe on a terminal and in a protobuf string.
// Invalid bytes, control characters and direction overrides become \xNN. Applying it twice
// changes nothing more.
std::string printable(std::string_view bytes);

// What follows the last '/'.
std::string_view base_name(std::string_view path);

// Lower-case hexadecimal, as build IDs are written.
std::string to_hex(std::string_view bytes);

}  // namespace alloctrace

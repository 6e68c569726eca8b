#pragma once

#include <string_view>

namespace alloctrace::symbolizer::names {

// Build IDs come from hostile files and recordings, and become parts of paths and URLs.
inline bool is_build_id(std::string_view text) {
  return text.size() >= 4 && text.size() <= 128 &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace alloctrace::symbolizer::names

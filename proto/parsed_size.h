#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace alloctrace::proto {

// About how much memory the serialized Recording in `wire` needs once it is parsed, which can be
// a hundred times its size. Counting stops past `max_bytes`. Nothing when `wire` is malformed.
std::optional<size_t> parsed_size(std::string_view wire, size_t max_bytes);

}  // namespace alloctrace::proto

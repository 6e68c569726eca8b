#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"

namespace alloctrace::proto {

// zlib's levels. Higher ones take much longer for a few percent.
enum class Effort { kNone = 0, kLeast = 1, kUsual = 4 };

// The same input always gives the same output. At most 2 GiB.
Result<std::string> gzip(std::string_view bytes, Effort effort = Effort::kUsual);

// Nothing unless `stream` is one sound gzip member that holds at most `max_bytes`.
std::optional<std::string> gunzip(std::string_view stream, size_t max_bytes);

// The CRC-32 that gzip uses.
uint32_t checksum(std::string_view bytes);

}  // namespace alloctrace::proto

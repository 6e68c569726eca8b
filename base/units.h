#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace alloctrace {

// "4096", "64k", "64M", "64 MiB", "1.5GB", in any letter case. Every suffix is a power of 1024.
Result<uint64_t> parse_bytes(std::string_view text);

// "10" (seconds), "500ms", "1.5s", "2m", "1h30m", "2 min", in any letter case.
Result<std::chrono::nanoseconds> parse_duration(std::string_view text);

std::string format_bytes(uint64_t bytes);           // "512 B", "39.4 MiB"
std::string format_count(uint64_t count);           // "1,234,567"
std::string format_slowdown(double factor);         // "1.03x", "2.4x", "17x"
std::string format_duration(uint64_t nanoseconds);  // "12 ms", "4.2 s", "3m 05s", "2h 10m"

}  // namespace alloctrace

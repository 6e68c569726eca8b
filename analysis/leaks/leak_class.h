#pragma once

#include <cstdint>

namespace alloctrace::leaks {

enum class LeakClass : uint8_t { kDefinite, kIndirect, kPossible, kReachable };

using ClassSet = uint8_t;
inline constexpr ClassSet kAllClasses = 0xf;

constexpr ClassSet only(LeakClass kind) { return 1U << static_cast<unsigned>(kind); }

}  // namespace alloctrace::leaks

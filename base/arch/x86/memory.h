#pragma once

#include <cstdint>

namespace alloctrace {

inline constexpr uint64_t kPageBytes = 4096;
inline constexpr uint64_t kHugePageBytes = uint64_t{2} << 20;
inline constexpr uint64_t kCacheLineBytes = 64;

// The kernel maps nothing above the first unless it is asked to, and nothing at all above the
// second.
inline constexpr uint64_t kDefaultAddressLimit = uint64_t{1} << 47;
inline constexpr uint64_t kAddressLimit = uint64_t{1} << 57;

}  // namespace alloctrace

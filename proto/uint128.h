#pragma once

#include <cstdint>

#include "proto/recording.pb.h"

namespace alloctrace::proto {

inline __uint128_t load(const Uint128& from) {
  return static_cast<__uint128_t>(from.high()) << 64 | from.low();
}

inline void store(__uint128_t value, Uint128* to) {
  to->set_high(static_cast<uint64_t>(value >> 64));
  to->set_low(static_cast<uint64_t>(value));
}

}  // namespace alloctrace::proto

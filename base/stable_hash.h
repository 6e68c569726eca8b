#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace alloctrace {

// FNV-1a, mixed further. Unlike the standard hashes, it is the same in every run and release.
inline uint64_t stable_hash(std::string_view text, uint64_t hash = 0xcbf29ce484222325) {
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

// Ends a name that was shortened, so that it stays distinct from others that were shortened alike.
inline std::string distinguishing_suffix(std::string_view whole_name) {
  return fmt::format("#{:016x}", stable_hash(whole_name));
}

}  // namespace alloctrace

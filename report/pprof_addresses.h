// The addresses of pprof's locations. Runtime addresses are not recorded, so these are made up, and
// so that the same code has the same address in every profile: scrapers tell samples apart by them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "report/display_stacks.h"

namespace alloctrace::report {

// Each module has a range of this size.
inline constexpr uint64_t kPprofMappingBytes = uint64_t{1} << 36;

// FNV-1a, mixed further: unlike the standard hashes, it is the same in every run and release.
inline uint64_t lasting_hash(std::string_view text, uint64_t hash = 0xcbf29ce484222325) {
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

// Never 0, and below 2^63. Two of a thousand modules share one with a chance of 0.4%, and then
// their frames must also have the same offset to be taken for one.
inline uint64_t pprof_mapping_start(std::string_view path, std::string_view build_id) {
  constexpr uint64_t kRanges = INT64_MAX / kPprofMappingBytes - 1;
  return (1 + lasting_hash(build_id, lasting_hash(path)) % kRanges) * kPprofMappingBytes;
}

// How many inlined calls of the same recorded frame come before this display frame.
inline uint32_t calls_inlined_into(const DisplayStacks& stacks, uint32_t frame) {
  uint32_t calls = 0;
  while (calls < frame && stacks.frame(frame - calls - 1).inlined) ++calls;
  return calls;
}

// A frame is another location when its innermost inlined calls are the allocator's and left out.
inline uint64_t pprof_offset(uint64_t file_offset, uint64_t calls_left_out) {
  return std::min<uint64_t>(calls_left_out, 15) << 32 | (file_offset & UINT32_MAX);
}

// For a frame that has a name and no lasting place: generated code, or a marker like [truncated].
inline uint64_t pprof_offset(std::string_view name) {
  return lasting_hash(name) % kPprofMappingBytes;
}

}  // namespace alloctrace::report

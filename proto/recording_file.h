#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"
#include "proto/recording.pb.h"

namespace alloctrace::proto {

// The newest format that this build writes and reads.
inline constexpr uint32_t kFormatVersion = 1;

// Limits on the file, on its inflated message, and on the memory that the parsed message takes.
inline constexpr size_t kMaxFileBytes = size_t{256} << 20;
inline constexpr size_t kMaxMessageBytes = size_t{512} << 20;
inline constexpr size_t kMaxParsedBytes = size_t{2} << 30;

// The bytes of a *.alloctrace file. Refuses what decode_recording() would refuse.
Result<std::string> encode_recording(const Recording& recording);

// Refuses a damaged, oversized or newer recording. Every index in the result is in range.
// `name` is for messages.
Result<Recording> decode_recording(std::string_view bytes, std::string_view name);
Result<Recording> read_recording(const std::string& path);

// A large recording is a million small messages, which an arena makes and
// frees several times faster than malloc.
google::protobuf::ArenaOptions recording_arena_options();
Result<const Recording*> read_recording(const std::string& path, google::protobuf::Arena& arena);

}  // namespace alloctrace::proto

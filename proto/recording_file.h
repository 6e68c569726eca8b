#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"
#include "proto/recording.pb.h"

namespace alloctrace::proto {

// The newest format that this build writes and reads.
inline constexpr uint32_t kFormatVersion = 1;

// The bytes of a *.alloctrace file.
Result<std::string> encode_recording(const Recording& recording);

// Refuses a damaged, oversized or newer recording. Every index in the result is in range.
// `name` is for messages.
Result<Recording> decode_recording(std::string_view bytes, std::string_view name);
Result<Recording> read_recording(const std::string& path);

}  // namespace alloctrace::proto

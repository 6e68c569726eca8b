#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "base/result.h"
#include "proto/api.pb.h"

// How the API's values are written: what the daemon and its clients must agree on.
namespace alloctrace::api {

inline constexpr const char* kJsonType = "application/json";
inline constexpr const char* kProtobufType = "application/x-protobuf";
inline constexpr const char* kFileType = "application/octet-stream";
inline constexpr const char* kTextType = "text/plain; charset=utf-8";
inline constexpr const char* kHtmlType = "text/html; charset=utf-8";

proto::ApiError to_message(const Error& error);
// A kind that this build does not know becomes kSystem.
Error from_message(const proto::ApiError& message);

google::protobuf::Duration to_message(std::chrono::nanoseconds duration);

enum class JsonLayout { kIndented, kCompact };

// With the schema's field names, zero values included, and a final newline.
Result<std::string> to_json(const google::protobuf::Message& message, JsonLayout layout);

}  // namespace alloctrace::api

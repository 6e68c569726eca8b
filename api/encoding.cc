#include "api/encoding.h"

#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/time_util.h>

#include <array>

#include "base/text.h"

namespace alloctrace::api {
namespace {

constexpr std::array<std::pair<ErrorKind, const char*>, 6> kKindNames{{
    {ErrorKind::kInvalid, "invalid"},
    {ErrorKind::kNotFound, "not_found"},
    {ErrorKind::kDenied, "denied"},
    {ErrorKind::kUnsupported, "unsupported"},
    {ErrorKind::kLimit, "limit"},
    {ErrorKind::kSystem, "system"},
}};

}  // namespace

proto::ApiError to_message(const Error& error) {
  proto::ApiError message;
  for (const auto& [kind, name] : kKindNames) {
    if (kind == error.kind) message.set_kind(name);
  }
  message.set_message(printable(error.message));
  return message;
}

Error from_message(const proto::ApiError& message) {
  Error error{ErrorKind::kSystem, printable(message.message())};
  for (const auto& [kind, name] : kKindNames) {
    if (message.kind() == name) error.kind = kind;
  }
  return error;
}

google::protobuf::Duration to_message(std::chrono::nanoseconds duration) {
  return google::protobuf::util::TimeUtil::NanosecondsToDuration(duration.count());
}

Result<std::string> to_json(const google::protobuf::Message& message, JsonLayout layout) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = layout == JsonLayout::kIndented;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!status.ok()) return fail(ErrorKind::kSystem, "cannot write JSON: {}", status.ToString());
  if (!json.ends_with('\n')) json += '\n';
  return json;
}

}  // namespace alloctrace::api

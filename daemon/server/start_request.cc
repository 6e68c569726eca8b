#include "daemon/server/start_request.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <limits>

#include "base/text.h"
#include "base/units.h"
#include "daemon/agent/options.h"
#include "daemon/server/api_encoding.h"

namespace alloctrace::server {
namespace {

using google::protobuf::Duration;
using google::protobuf::Value;

constexpr std::chrono::days kMaxDuration{365};
constexpr std::string_view kExample = R"({"pid": 1234, "duration": "10s"})";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

Result<std::chrono::nanoseconds> checked_duration(const Duration& duration, const char* name) {
  if (duration.seconds() < 0 || duration.nanos() < 0 ||
      (duration.seconds() == 0 && duration.nanos() == 0)) {
    return fail(ErrorKind::kInvalid, "{} must be more than zero; leave it out to have none", name);
  }
  if (std::chrono::seconds(duration.seconds()) > kMaxDuration) {
    return fail(ErrorKind::kInvalid, "{} must be at most {} days", name, kMaxDuration.count());
  }
  return std::chrono::seconds(duration.seconds()) + std::chrono::nanoseconds(duration.nanos());
}

Result<StartRequest> checked(const proto::StartCaptureRequest& message) {
  if (message.pid() == 0 || message.pid() > std::numeric_limits<pid_t>::max()) {
    return fail(ErrorKind::kInvalid, "pid must be a process's ID, as in {}", kExample);
  }
  if (message.sample_bytes() > agent::kMaxSampleBytes) {
    return fail(ErrorKind::kInvalid, "sample_bytes must be at most {}",
                format_bytes(agent::kMaxSampleBytes));
  }
  StartRequest request{static_cast<pid_t>(message.pid()), message.sample_bytes()};
  if (message.has_duration()) {
    const auto duration = checked_duration(message.duration(), "duration");
    if (!duration) return fail(duration.error());
    request.duration = *duration;
  }
  if (message.has_lease()) {
    const auto lease = checked_duration(message.lease(), "lease");
    if (!lease) return fail(lease.error());
    request.lease = *lease;
  }
  return request;
}

Result<std::string> text_of(const Value& value) {
  if (value.has_string_value()) return value.string_value();
  if (value.has_number_value()) return fmt::format("{}", value.number_value());
  return fail(ErrorKind::kInvalid, "give a number or a string");
}

Status set_field(proto::StartCaptureRequest& message, const std::string& key,
                 const std::string& text) {
  if (key == "pid") {
    uint32_t pid = 0;
    if (!absl::SimpleAtoi(text, &pid)) {
      return fail(ErrorKind::kInvalid, "'{}' is not a PID", printable(text));
    }
    message.set_pid(pid);
  } else if (key == "sample_bytes" || key == "samplebytes") {  // protobuf's own is sampleBytes
    const auto bytes = parse_bytes(text);
    if (!bytes) return fail(bytes.error());
    message.set_sample_bytes(*bytes);
  } else if (key == "duration" || key == "lease") {
    const auto duration = parse_duration(text);
    if (!duration) return fail(duration.error());
    *(key == "lease" ? message.mutable_lease() : message.mutable_duration()) =
        to_message(*duration);
  } else {
    return fail(ErrorKind::kInvalid,
                "no such field; the fields are pid, duration, sample_bytes and lease");
  }
  return {};
}

}  // namespace

Result<StartRequest> start_request_from_json(std::string_view body) {
  if (body.starts_with(kByteOrderMark)) body.remove_prefix(kByteOrderMark.size());
  google::protobuf::Struct object;
  if (!google::protobuf::util::JsonStringToMessage(std::string(body), &object).ok()) {
    return fail(ErrorKind::kInvalid, "the body is not a JSON object such as {}", kExample);
  }
  proto::StartCaptureRequest message;
  for (const auto& field : object.fields()) {
    if (field.second.has_null_value()) continue;
    const Status set = text_of(field.second).and_then([&](const std::string& text) {
      return set_field(message, absl::AsciiStrToLower(field.first), text);
    });
    if (!set) {
      return fail(ErrorKind::kInvalid, "{}: {}", printable(field.first), set.error().message);
    }
  }
  return checked(message);
}

Result<StartRequest> start_request_from_protobuf(std::string_view body) {
  proto::StartCaptureRequest message;
  if (!message.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return fail(ErrorKind::kInvalid, "the body is not a StartCaptureRequest in protobuf");
  }
  // To ignore a newer client's option would be to capture something other than it asked for.
  if (!proto::StartCaptureRequest::GetReflection()->GetUnknownFields(message).empty()) {
    return fail(ErrorKind::kInvalid, "the request has a field that alloctraced {} does not know",
                ALLOCTRACE_VERSION);
  }
  return checked(message);
}

}  // namespace alloctrace::server

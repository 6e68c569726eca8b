#include "daemon/http/start_request.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "api/encoding.h"
#include "base/text.h"
#include "base/units.h"
#include "engine/options.h"

namespace alloctrace::daemon {
namespace {

using google::protobuf::Duration;

constexpr std::chrono::days kMaxDuration{365};
constexpr std::string_view kExample = R"({"pid": 1234, "duration": "10s"})";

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
  if (message.sample_bytes() > engine::kMaxSampleBytes) {
    return fail(ErrorKind::kInvalid, "sample_bytes must be at most {}",
                format_bytes(engine::kMaxSampleBytes));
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

Result<std::string> text_of(const nlohmann::json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number()) return fmt::format("{}", value.get<double>());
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
        api::to_message(*duration);
  } else {
    return fail(ErrorKind::kInvalid,
                "no such field; the fields are pid, duration, sample_bytes and lease");
  }
  return {};
}

}  // namespace

Result<StartRequest> start_request_from_json(std::string_view body) {
  // Not with protobuf's parser, which spends most of a minute on 60 KB of nested arrays.
  const auto object = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) {
    return fail(ErrorKind::kInvalid, "the body is not a JSON object such as {}", kExample);
  }
  proto::StartCaptureRequest message;
  for (const auto& field : object.items()) {
    if (field.value().is_null()) continue;
    const Status set = text_of(field.value()).and_then([&](const std::string& text) {
      return set_field(message, absl::AsciiStrToLower(field.key()), text);
    });
    if (!set) {
      return fail(ErrorKind::kInvalid, "{}: {}", printable(field.key()), set.error().message);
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

}  // namespace alloctrace::daemon

#include "daemon/http/start_request.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "api/encoding.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/config/config_values.h"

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

bool is_pid(uint32_t number) { return number != 0 && number <= std::numeric_limits<pid_t>::max(); }

Result<StartRequest> checked(const proto::StartCaptureRequest& message) {
  if (!is_pid(message.pid())) {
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
  if (std::cmp_greater_equal(message.more_pids_size(), engine::kMaxCapturedProcesses)) {
    return fail(ErrorKind::kLimit, "a capture takes at most {} processes",
                engine::kMaxCapturedProcesses);
  }
  for (const uint32_t pid : message.more_pids()) {
    if (!is_pid(pid)) return fail(ErrorKind::kInvalid, "more_pids must be processes' IDs");
    request.more_pids.push_back(static_cast<pid_t>(pid));
  }
  request.children = message.children();
  if (!message.heap_source().empty()) {
    const auto source = engine::parse_heap_source(message.heap_source());
    if (!source) return fail(ErrorKind::kInvalid, "heap_source: {}", source.error().message);
    request.heap_source = *source;
  }
  if (!message.max_slowdown().empty()) {
    const auto limit = engine::parse_max_slowdown(message.max_slowdown());
    if (!limit) return fail(ErrorKind::kInvalid, "max_slowdown: {}", limit.error().message);
    request.max_slowdown = *limit;
  }
  return request;
}

Result<std::string> text_of(const nlohmann::json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.dump();
  if (value.is_number()) return fmt::format("{}", value.get<double>());
  return fail(ErrorKind::kInvalid, "give a number or a string");
}

bool is_list(const std::string& key) { return key == "more_pids" || key == "morepids"; }

Status set_field(proto::StartCaptureRequest& message, const std::string& key,
                 const std::string& text) {
  if (key == "pid" || is_list(key)) {
    uint32_t pid = 0;
    if (!absl::SimpleAtoi(text, &pid)) {
      return fail(ErrorKind::kInvalid, "'{}' is not a PID", printable(text));
    }
    is_list(key) ? message.add_more_pids(pid) : message.set_pid(pid);
  } else if (key == "children") {
    return parse_switch(text).map([&](bool on) { message.set_children(on); });
  } else if (key == "heap_source" || key == "heapsource") {
    message.set_heap_source(printable(text));
  } else if (key == "max_slowdown" || key == "maxslowdown") {
    message.set_max_slowdown(printable(text));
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
                "no such field; the fields are pid, duration, sample_bytes, lease, more_pids, "
                "children, heap_source and max_slowdown");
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
    const std::string key = absl::AsciiStrToLower(field.key());
    Status set;
    const auto take = [&](const nlohmann::json& value) {
      set = set.and_then([&] { return text_of(value); }).and_then([&](const std::string& text) {
        return set_field(message, key, text);
      });
    };
    if (is_list(key)) {
      std::ranges::for_each(field.value(), take);
    } else {
      take(field.value());
    }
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

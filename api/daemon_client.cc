#include "api/daemon_client.h"

#include <fmt/format.h>

#include <cstdlib>

#include "api/encoding.h"
#include "api/unix_socket.h"
#include "base/libcurl.h"
#include "base/text.h"

namespace alloctrace::api {
namespace {

// How long the daemon may stay silent: a call that attaches probes or names frames is slow.
constexpr std::chrono::seconds kQuick{30};
constexpr std::chrono::seconds kSlow{600};

struct Call {
  const char* method;
  std::string route;
  std::chrono::seconds timeout;
  const char* answer_type = kProtobufType;
  std::string body;
};

Failure not_understood(const std::string& socket, const std::string& what) {
  return fail(ErrorKind::kSystem, "{} answered with {}; is it alloctraced's socket?",
              printable(socket), what);
}

size_t append_to_string(char* bytes, size_t /*one*/, size_t count, void* text) {
  static_cast<std::string*>(text)->append(bytes, count);
  return count;
}

// The body of a successful response.
Result<std::string> send(const std::string& socket, const Call& call) {
  auto curl = CurlHandle::create();
  if (!curl) return fail(curl.error());
  std::string body;
  curl->set(CURLOPT_UNIX_SOCKET_PATH, socket.c_str());
  curl->set(CURLOPT_PROXY, "");
  curl->set(CURLOPT_URL, ("http://localhost" + call.route).c_str());
  curl->set(CURLOPT_PATH_AS_IS, 1L);
  curl->set(CURLOPT_CUSTOMREQUEST, call.method);
  if (!call.body.empty()) {
    curl->set(CURLOPT_POSTFIELDSIZE, static_cast<long>(call.body.size()));
    curl->set(CURLOPT_POSTFIELDS, call.body.data());
  }
  curl->set_headers({fmt::format("Content-Type: {}", kProtobufType).c_str(),
                     fmt::format("Accept: {}, {};q=0.5", call.answer_type, kProtobufType).c_str()});
  curl->set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl->set(CURLOPT_LOW_SPEED_TIME, long{call.timeout.count()});
  curl->set(CURLOPT_WRITEFUNCTION, &append_to_string);
  curl->set(CURLOPT_WRITEDATA, &body);
  if (curl->perform() != CURLE_OK) {
    const bool alive = is_listened_on(socket).value_or(false);
    return fail(ErrorKind::kSystem, "the daemon on {} {}", printable(socket),
                alive ? "did not answer; see its log" : "has gone away");
  }
  const auto status = curl->get<long>(CURLINFO_RESPONSE_CODE);
  if (status / 100 == 2) return body;
  const auto* type = curl->get<const char*>(CURLINFO_CONTENT_TYPE);
  proto::ApiError error;
  if (type != nullptr && std::string_view(type) == kProtobufType && error.ParseFromString(body)) {
    return fail(from_message(error));
  }
  return not_understood(socket, fmt::format("HTTP status {}", status));
}

template <class Message>
Result<Message> call_for(const std::string& socket, const Call& call) {
  const auto body = send(socket, call);
  if (!body) return fail(body.error());
  Message message;
  const bool may_be_empty =
      std::is_same_v<Message, proto::ProcessList> || std::is_same_v<Message, proto::DumpList>;
  if ((body->empty() && !may_be_empty) || !message.ParseFromString(*body)) {
    return not_understood(socket, "something that is not a " + message.GetTypeName());
  }
  return message;
}

Result<proto::Capture> call_for_capture(const std::string& socket, const Call& call) {
  return call_for<proto::Capture>(socket, call).map([](proto::Capture capture) {
    capture.set_id(printable(capture.id()));
    capture.set_process_name(printable(capture.process_name()));
    return capture;
  });
}

std::string route_of(const std::string& id) { return "/v1/captures/" + id; }

}  // namespace

DaemonSocket find_daemon_socket(const std::optional<std::string>& flag) {
  if (flag) return {*flag, true};
  const char* variable = std::getenv("ALLOCTRACE_SOCKET");
  if (variable != nullptr && *variable != '\0') return {variable, true};
  return {kDefaultSocketPath, false};
}

Error no_daemon_error(const DaemonSocket& socket) {
  return {
      ErrorKind::kNotFound,
      fmt::format("no daemon is listening on {}; start alloctraced{}", printable(socket.path),
                  socket.chosen ? " with that --socket" : ", or name its socket with --socket")};
}

Result<std::optional<DaemonClient>> DaemonClient::connect(const DaemonSocket& socket) {
  const auto live = is_listened_on(socket.path);
  if (!live) {
    const bool denied = live.error().kind == ErrorKind::kDenied;
    return fail(live.error().kind, "{}{}", live.error().message, denied ? "; use sudo" : "");
  }
  if (!*live) return std::nullopt;
  return DaemonClient(socket.path);
}

Result<proto::DaemonStatus> DaemonClient::status() const {
  return call_for<proto::DaemonStatus>(path_, {"GET", "/v1/status", kQuick});
}

Result<DaemonClient> DaemonClient::require(const std::optional<std::string>& flag) {
  const DaemonSocket socket = find_daemon_socket(flag);
  const auto connected = connect(socket);
  if (!connected) return fail(connected.error());
  if (const std::optional<DaemonClient>& client = *connected) return *client;
  return fail(no_daemon_error(socket));
}

Result<proto::ProcessList> DaemonClient::processes() const {
  return call_for<proto::ProcessList>(path_, {"GET", "/v1/processes", kQuick});
}

Result<std::string> DaemonClient::dump(std::optional<pid_t> pid) const {
  return send(path_,
              {"GET", pid ? fmt::format("/v1/dump?pid={}", *pid) : "/v1/dump", kSlow, kFileType});
}

Result<std::string> DaemonClient::dump_these(const std::vector<pid_t>& pids) const {
  return send(path_,
              {"GET", fmt::format("/v1/dump?pids={}", fmt::join(pids, ",")), kSlow, kFileType});
}

Result<proto::Capture> DaemonClient::start(const RemoteCaptureOptions& options) const {
  proto::StartCaptureRequest request;
  request.set_pid(static_cast<uint32_t>(options.pid));
  request.set_sample_bytes(options.sample_bytes);
  request.mutable_more_pids()->Add(options.more_pids.begin(), options.more_pids.end());
  request.set_children(options.children);
  request.set_heap_source(options.heap_source);
  request.set_max_slowdown(options.max_slowdown);
  if (options.duration) *request.mutable_duration() = to_message(*options.duration);
  if (options.lease) *request.mutable_lease() = to_message(*options.lease);
  return call_for_capture(
      path_, {"POST", "/v1/captures", kSlow, kProtobufType, request.SerializeAsString()});
}

Result<proto::Capture> DaemonClient::get(const std::string& id) const {
  return call_for_capture(path_, {"GET", route_of(id), kQuick});
}

Result<proto::Capture> DaemonClient::stop(const std::string& id) const {
  return call_for_capture(path_, {"POST", route_of(id) + "/stop", kSlow});
}

Result<std::string> DaemonClient::fetch_recording(const std::string& id) const {
  return send(path_, {"GET", route_of(id) + "/recording", kSlow, kFileType});
}

Result<proto::DumpList> DaemonClient::list_dumps() const {
  return call_for<proto::DumpList>(path_, {"GET", "/v1/dumps", kSlow});
}

Result<std::string> DaemonClient::fetch_stored_dump(const std::string& id) const {
  return send(path_, {"GET", "/v1/dumps/" + id, kSlow, kFileType});
}

Status DaemonClient::remove(const std::string& id) const {
  return send(path_, {"DELETE", route_of(id), kSlow}).map([](const std::string&) {});
}

}  // namespace alloctrace::api

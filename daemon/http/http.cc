#include "daemon/http/http.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <poll.h>

#include <array>

#include "api/encoding.h"
#include "base/text.h"

namespace alloctrace::daemon {
namespace {

unsigned status_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid: return 400;
    case ErrorKind::kDenied: return 403;
    case ErrorKind::kNotFound: return 404;
    case ErrorKind::kUnsupported: return 422;
    case ErrorKind::kLimit: return 429;
    case ErrorKind::kSystem: break;
  }
  return 500;
}

}  // namespace

bool HttpRequest::client_has_left() const {
  pollfd watched{.fd = connection, .events = POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

std::string_view negotiate(std::string_view header, std::span<const char* const> offered) {
  std::string_view best = offered.front();
  double best_quality = 0;
  const std::string lowered = absl::AsciiStrToLower(std::string(header));
  for (const absl::string_view range : absl::StrSplit(lowered, ',')) {
    const std::vector<absl::string_view> parts = absl::StrSplit(range, ';');
    double quality = 1;
    for (absl::string_view part : parts) {
      part = absl::StripAsciiWhitespace(part);
      if (absl::ConsumePrefix(&part, "q=") && !absl::SimpleAtod(part, &quality)) quality = 0;
    }
    absl::string_view type = absl::StripAsciiWhitespace(parts.front());
    if (type == "application/protobuf") type = "application/x-protobuf";
    for (const char* candidate : offered) {
      if (type == candidate && quality > best_quality) {
        best = candidate;
        best_quality = quality;
      }
    }
  }
  return best;
}

HttpResponse bytes_response(std::string_view content_type,
                            std::shared_ptr<const std::string> body) {
  return {.headers = {{"Content-Type", std::string(content_type)}}, .body = std::move(body)};
}

HttpResponse bytes_response(std::string_view content_type, std::string body) {
  return bytes_response(content_type, std::make_shared<const std::string>(std::move(body)));
}

HttpResponse message_response(const HttpRequest& request,
                              const google::protobuf::Message& message) {
  if (negotiate(request.accept, std::array{api::kJsonType, api::kProtobufType}) ==
      api::kProtobufType) {
    return bytes_response(api::kProtobufType, message.SerializeAsString());
  }
  const bool large = message.GetDescriptor() == proto::Recording::descriptor();
  auto json = api::to_json(message, large ? api::JsonLayout::kCompact : api::JsonLayout::kIndented);
  if (!json) return error_response(request, json.error());
  return bytes_response(api::kJsonType, *std::move(json));
}

HttpResponse error_response(const HttpRequest& request, const Error& error, unsigned status) {
  HttpResponse response = message_response(request, api::to_message(error));
  response.status = status != 0 ? status : status_for(error.kind);
  return response;
}

HttpResponse plain_error_response(const Error& error, unsigned status) {
  HttpResponse response = bytes_response(api::kTextType, printable(error.message) + "\n");
  response.status = status != 0 ? status : status_for(error.kind);
  response.headers.emplace_back("X-Go-Pprof", "1");  // or pprof shows the status alone
  return response;
}

}  // namespace alloctrace::daemon

#include "daemon/http/responses.h"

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

#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"
#include "daemon/http/http.h"

namespace google::protobuf {
class Message;
}

namespace alloctrace::daemon {

HttpResponse bytes_response(std::string_view content_type, std::shared_ptr<const std::string> body);
HttpResponse bytes_response(std::string_view content_type, std::string body);

// In JSON, or in protobuf if the request accepts that.
HttpResponse message_response(const HttpRequest& request, const google::protobuf::Message& message);

// An ApiError, with the status that suits its kind unless one is given.
HttpResponse error_response(const HttpRequest& request, const Error& error, unsigned status = 0);

// The message alone, for browsers and scrapers.
HttpResponse plain_error_response(const Error& error, unsigned status = 0);

}  // namespace alloctrace::daemon

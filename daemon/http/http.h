#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/result.h"
#include "daemon/access/peer.h"

namespace google::protobuf {
class Message;
}

namespace alloctrace::daemon {

inline constexpr size_t kMaxBodyBytes = size_t{64} << 10;

using NamedValues = std::vector<std::pair<std::string, std::string>>;

// Who has connected, as far as can be told at once.
struct Client {
  enum class Kind { kPrivileged, kUser, kHost };

  Kind kind = Kind::kHost;
  uint32_t id = 0;  // of the user or the host; the same for all privileged clients
  Peer peer;        // on the Unix socket
};

struct HttpRequest {
  std::string method;  // HEAD arrives as GET
  std::string path;
  NamedValues query;
  std::string accept;
  std::string accept_encoding;
  std::string authorization;
  std::string content_type;
  std::string host;
  std::string body;
  bool body_too_large = false;  // past kMaxBodyBytes; `body` is then incomplete
  Client client;
  int connection = -1;

  // For a handler that would wait long.
  bool client_has_left() const;
};

struct HttpResponse {
  unsigned status = 200;
  NamedValues headers;
  std::shared_ptr<const std::string> body;  // many slow readers share one recording; may be null
};

// Which of `offered` an Accept, Accept-Encoding or Content-Type header prefers: the first if it
// names none.
std::string_view negotiate(std::string_view header, std::span<const char* const> offered);

HttpResponse bytes_response(std::string_view content_type, std::shared_ptr<const std::string> body);
HttpResponse bytes_response(std::string_view content_type, std::string body);

// In JSON, or in protobuf if the request accepts that.
HttpResponse message_response(const HttpRequest& request, const google::protobuf::Message& message);

// An ApiError, with the status that suits its kind unless one is given.
HttpResponse error_response(const HttpRequest& request, const Error& error, unsigned status = 0);

// The message alone, for browsers and scrapers.
HttpResponse plain_error_response(const Error& error, unsigned status = 0);

}  // namespace alloctrace::daemon

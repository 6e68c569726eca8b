#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/result.h"
#include "base/unique_fd.h"
#include "daemon/http/http.h"

namespace alloctrace::daemon {

struct HttpOptions {
  // Called for each new connection, so it must be quick. With no answer, the connection is closed.
  std::function<std::optional<Client>(int connection)> identify;
  bool takes_bodies = true;  // otherwise any body is too large, and none of it is read
  std::string tls_cert;      // in PEM form; empty for plain HTTP
  std::string tls_key;
};

// Serves HTTP on one listening socket of any family, from a thread for each connection, so that
// a handler may block. Destroying it closes the connections and waits for the handlers.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  // `listener` does not block.
  static Result<std::unique_ptr<HttpServer>> start(UniqueFd listener, Handler handler,
                                                   HttpOptions options);

  virtual ~HttpServer() = default;

  virtual void stop_accepting() = 0;
  virtual bool is_answering() = 0;  // any request
};

}  // namespace alloctrace::daemon

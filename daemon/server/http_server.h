#pragma once

#include <functional>
#include <memory>

#include "base/result.h"
#include "base/unique_fd.h"
#include "daemon/server/http.h"

namespace alloctrace::server {

// Serves HTTP on one listening socket of any family, from a thread for each connection, so that
// a handler may block. Destroying it closes the connections and waits for the handlers.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  using IsPrivileged = std::function<bool(const Peer&)>;

  // `listener` does not block. Privileged peers have room of their own: see ConnectionTable.
  static Result<std::unique_ptr<HttpServer>> start(UniqueFd listener, Handler handler,
                                                   IsPrivileged is_privileged);

  virtual ~HttpServer() = default;
};

}  // namespace alloctrace::server

#include "daemon/http/http_server.h"

#include <microhttpd.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include <array>
#include <cstdarg>
#include <cstdlib>
#include <thread>

#include "base/c_handle.h"
#include "base/text.h"
#include "daemon/http/connection_table.h"

namespace alloctrace::daemon {
namespace {

constexpr unsigned kMaxConnections =
    2 * ConnectionTable::kMaxHeld;  // the table's limits come first
constexpr unsigned kIdleSeconds = 30;
constexpr size_t kMaxHeaderBytes = size_t{32} << 10;
// libmicrohttpd cannot answer in the middle of a body. So much of one is read and dropped for the
// sake of a proper error response; after that the connection is closed.
constexpr size_t kMaxDroppedBytes = size_t{1} << 20;
constexpr unsigned kDroppingIdleSeconds = 2;
constexpr const char* kTlsPriorities = "NORMAL:-VERS-TLS1.1:-VERS-TLS1.0";

// A request while its body arrives.
struct Exchange {
  HttpRequest request;
  uint64_t body_bytes = 0;
};

int fd_of(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

std::string header_of(MHD_Connection* connection, const char* name) {
  const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
  return value != nullptr ? value : "";
}

HttpRequest read_head(MHD_Connection* connection, const char* path, std::string_view method,
                      bool takes_bodies) {
  const uint64_t length =
      std::strtoull(header_of(connection, MHD_HTTP_HEADER_CONTENT_LENGTH).c_str(), nullptr, 10);
  const bool chunked = !header_of(connection, MHD_HTTP_HEADER_TRANSFER_ENCODING).empty();
  HttpRequest request{
      .method = std::string(method == "HEAD" ? "GET" : method),
      .path = path,
      .accept = header_of(connection, MHD_HTTP_HEADER_ACCEPT),
      .accept_encoding = header_of(connection, MHD_HTTP_HEADER_ACCEPT_ENCODING),
      .authorization = header_of(connection, MHD_HTTP_HEADER_AUTHORIZATION),
      .content_type = header_of(connection, MHD_HTTP_HEADER_CONTENT_TYPE),
      .host = header_of(connection, MHD_HTTP_HEADER_HOST),
      .body_too_large = takes_bodies ? length > kMaxBodyBytes : length > 0 || chunked,
      .connection = fd_of(connection),
  };
  const auto add = [](void* query, MHD_ValueKind, const char* name, const char* value) {
    static_cast<NamedValues*>(query)->emplace_back(name, value != nullptr ? value : "");
    return MHD_YES;
  };
  MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, add, &request.query);
  return request;
}

MHD_Result send_response(MHD_Connection* connection, const HttpResponse& response) {
  using Body = std::shared_ptr<const std::string>;
  auto* body = new Body(response.body ? response.body : std::make_shared<std::string>());
  const auto release = [](void* held) { delete static_cast<Body*>(held); };
  const CHandle<MHD_Response, MHD_destroy_response> reply(
      MHD_create_response_from_buffer_with_free_callback_cls(
          (*body)->size(), const_cast<char*>((*body)->data()), release, body));
  if (!reply) {
    release(body);
    return MHD_NO;
  }
  for (const auto& [name, value] : response.headers) {
    MHD_add_response_header(reply.get(), name.c_str(), value.c_str());
  }
  // Answers hold names that other users chose, so a browser must not guess that one is a page.
  MHD_add_response_header(reply.get(), "X-Content-Type-Options", "nosniff");
  MHD_add_response_header(reply.get(), "X-Frame-Options", "DENY");
  MHD_add_response_header(reply.get(), MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
  return MHD_queue_response(connection, response.status, reply.get());
}

// Its messages are about clients that misbehave, which must not be able to fill the log.
void log_library_message(void*, const char* format, va_list arguments) {
  std::array<char, 512> line{};
  vsnprintf(line.data(), line.size(), format, arguments);
  std::string_view text = line.data();
  if (text.ends_with('\n')) text.remove_suffix(1);
  spdlog::debug("http: {}", printable(text));
}

class MicrohttpdServer final : public HttpServer {
 public:
  MicrohttpdServer(UniqueFd listener, Handler handler, HttpOptions options)
      : listener_(std::move(listener)),
        handler_(std::move(handler)),
        options_(std::move(options)) {}

  ~MicrohttpdServer() override { stop_accepting(); }

  void stop_accepting() override {
    eventfd_write(stop_.get(), 1);
    acceptor_ = {};
  }

  bool is_answering() override { return connections_.any_is_answered(); }

  Status serve() {
    const bool tls = !options_.tls_cert.empty();
    std::array<MHD_OptionItem, 4> tls_options{{
        {MHD_OPTION_HTTPS_MEM_CERT, 0, options_.tls_cert.data()},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, options_.tls_key.data()},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, const_cast<char*>(kTlsPriorities)},
        {MHD_OPTION_END, 0, nullptr},
    }};
    const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                           MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC | MHD_USE_ERROR_LOG |
                           (tls ? MHD_USE_TLS : MHD_NO_FLAG);
    MHD_OptionItem* more = tls ? tls_options.data() : &tls_options.back();
    daemon_.reset(MHD_start_daemon(flags, 0, nullptr, nullptr, &on_request, this,              //
                                   MHD_OPTION_EXTERNAL_LOGGER, &log_library_message, nullptr,  //
                                   MHD_OPTION_ARRAY, more,                                     //
                                   MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,               //
                                   MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,                //
                                   MHD_OPTION_CONNECTION_MEMORY_LIMIT, kMaxHeaderBytes,        //
                                   MHD_OPTION_NOTIFY_CONNECTION, &on_connection, this,         //
                                   MHD_OPTION_NOTIFY_COMPLETED, &on_completed, this,           //
                                   MHD_OPTION_END));
    if (!daemon_ || !stop_) return fail_errno("cannot start the HTTP server");
    acceptor_ = std::jthread([this] { accept_until_stopped(); });
    return {};
  }

 private:
  using Phase = ConnectionTable::Phase;

  // Not left to libmicrohttpd, which would start a thread before the peer could be looked at.
  void accept_until_stopped() {
    std::array<pollfd, 2> watched{
        {{.fd = stop_.get(), .events = POLLIN}, {.fd = listener_.get(), .events = POLLIN}}};
    while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
      sockaddr_storage storage{};
      auto* address = reinterpret_cast<sockaddr*>(&storage);
      socklen_t size = sizeof storage;
      UniqueFd client(accept4(listener_.get(), address, &size, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!client) {
        // Out of descriptors or memory: do not spin. A client that gave up is no reason to wait.
        if (errno != EAGAIN && errno != ECONNABORTED) poll(watched.data(), 1, 100);
        continue;
      }
      const std::optional<Client> who = options_.identify(client.get());
      if (!who || !connections_.add(client.get(), *who)) continue;
      const int fd = client.release();
      if (MHD_add_connection(daemon_.get(), fd, address, size) != MHD_YES) connections_.remove(fd);
    }
  }

  static void on_connection(void* self, MHD_Connection* connection, void**,
                            MHD_ConnectionNotificationCode code) {
    if (code != MHD_CONNECTION_NOTIFY_CLOSED) return;
    static_cast<MicrohttpdServer*>(self)->connections_.remove(fd_of(connection));
  }

  // Called with the head, with each piece of the body, and once more at its end.
  static MHD_Result on_request(void* self, MHD_Connection* connection, const char* path,
                               const char* method, const char*, const char* piece,
                               size_t* piece_bytes, void** state) {
    auto& server = *static_cast<MicrohttpdServer*>(self);
    auto* exchange = static_cast<Exchange*>(*state);
    if (exchange == nullptr) {
      *state = exchange =
          new Exchange{read_head(connection, path, method, server.options_.takes_bodies)};
      if (!exchange->request.body_too_large) return MHD_YES;
    } else if (const size_t bytes = std::exchange(*piece_bytes, 0); bytes > 0) {
      exchange->body_bytes += bytes;
      exchange->request.body_too_large = exchange->body_bytes > kMaxBodyBytes;
      if (exchange->request.body_too_large) {
        MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, kDroppingIdleSeconds);
      } else {
        exchange->request.body.append(piece, bytes);
      }
      return exchange->body_bytes > kMaxDroppedBytes ? MHD_NO : MHD_YES;
    }
    return server.answer(connection, exchange->request);
  }

  static void on_completed(void* self, MHD_Connection* connection, void** state,
                           MHD_RequestTerminationCode) {
    delete static_cast<Exchange*>(std::exchange(*state, nullptr));
    static_cast<MicrohttpdServer*>(self)->connections_.enter(fd_of(connection), Phase::kReceiving);
  }

  // One request that runs out of memory must not take the daemon, and all that it knows, with it.
  HttpResponse handle(const HttpRequest& request) {
    try {
      return handler_(request);
    } catch (const std::exception& error) {
      spdlog::error("cannot answer {}: {}", printable(request.path), error.what());
      return error_response(request, {ErrorKind::kSystem, error.what()});
    }
  }

  MHD_Result answer(MHD_Connection* connection, HttpRequest& request) {
    const std::optional<Client> client = connections_.client(fd_of(connection));
    if (!client) return MHD_NO;
    request.client = *client;
    // The handler's time is not the client's idleness.
    connections_.enter(fd_of(connection), Phase::kBeingServed);
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    const HttpResponse response = handle(request);
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, kIdleSeconds);
    connections_.enter(fd_of(connection), Phase::kSending);
    spdlog::debug("{} {}: {}", printable(request.method), printable(request.path), response.status);
    return send_response(connection, response);
  }

  const UniqueFd listener_;
  const UniqueFd stop_{eventfd(0, EFD_CLOEXEC)};
  Handler handler_;
  HttpOptions options_;
  ConnectionTable connections_;
  // Last: their threads use the rest.
  CHandle<MHD_Daemon, MHD_stop_daemon> daemon_;
  std::jthread acceptor_;
};

}  // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::start(UniqueFd listener, Handler handler,
                                                      HttpOptions options) {
  auto server = std::make_unique<MicrohttpdServer>(std::move(listener), std::move(handler),
                                                   std::move(options));
  if (const Status serving = server->serve(); !serving) return fail(serving.error());
  return server;
}

}  // namespace alloctrace::daemon

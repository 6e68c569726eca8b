#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "daemon/access/access_rules.h"
#include "daemon/config/listen_settings.h"
#include "daemon/http/http_server.h"

namespace alloctrace::daemon {

// The TCP socket of --listen, and who is let in through it. One thread owns it.
class Listener {
 public:
  // Clients wait in the backlog until serve().
  static Result<std::unique_ptr<Listener>> open(const ListenSettings& settings);

  ~Listener() { closing_ = true; }

  // `handler` gets the requests that have the right Host and token, or come from a known user.
  using Handler = std::function<HttpResponse(const HttpRequest&, const Caller&)>;
  Status serve(const AccessRules& access, Handler handler);

  // Reads the token and the certificate again. After an error the old ones stay in force.
  Status reload();

 private:
  Listener(ListenSettings settings, ListenSecrets secrets, UniqueFd socket)
      : settings_(std::move(settings)), secrets_(std::move(secrets)), socket_(std::move(socket)) {}

  Result<std::unique_ptr<HttpServer>> start_server(const ListenSecrets& secrets);
  void retire(std::unique_ptr<HttpServer> server) const;
  bool accepts_host(const std::string& name) const;
  bool checks_users() const { return settings_.token_file.empty() && !settings_.no_auth; }
  Client identify(int connection) const;
  std::optional<HttpResponse> check_host_and_token(const HttpRequest& request);

  const ListenSettings settings_;
  std::mutex mutex_;  // for the token, which the server's threads read
  ListenSecrets secrets_;
  const UniqueFd socket_;
  HttpServer::Handler handler_;
  std::unique_ptr<HttpServer> server_;
  std::atomic<bool> closing_ = false;
  std::vector<std::future<void>> retiring_;  // servers of old certificates, with requests under way
};

}  // namespace alloctrace::daemon

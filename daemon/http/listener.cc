#include "daemon/http/listener.h"

#include <absl/hash/hash.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/text.h"
#include "daemon/pages/error_page.h"

namespace alloctrace::daemon {
namespace {

// In lower case, without the port, brackets or a final dot.
std::string name_in_host_header(std::string header) {
  absl::AsciiStrToLower(&header);
  if (header.starts_with('[')) return header.substr(1, header.find(']') - 1);
  header = header.substr(0, header.find(':'));
  if (header.ends_with('.')) header.pop_back();
  return header;
}

// A browser cannot be made to send a bearer token, but asks for a password.
std::string token_in(const std::string& authorization) {
  const std::vector<std::string> words = absl::StrSplit(authorization, ' ', absl::SkipEmpty());
  if (words.size() != 2) return {};
  const std::string scheme = absl::AsciiStrToLower(words[0]);
  if (scheme == "bearer") return words[1];
  std::string pair;
  if (scheme != "basic" || !absl::Base64Unescape(words[1], &pair)) return {};
  return pair.substr(pair.find(':') + 1);
}

// Its time tells nothing of where the two differ.
bool is_same_secret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

// The same for all of one machine's connections: an IPv6 host has a whole /64 to choose from.
uint32_t host_id(const SocketAddress& address) {
  if (address.storage.ss_family == AF_INET) {
    return reinterpret_cast<const sockaddr_in&>(address.storage).sin_addr.s_addr;
  }
  const in6_addr& host = reinterpret_cast<const sockaddr_in6&>(address.storage).sin6_addr;
  if (IN6_IS_ADDR_V4MAPPED(&host)) return host.s6_addr32[3];
  return static_cast<uint32_t>(absl::HashOf(host.s6_addr32[0], host.s6_addr32[1]));
}

// A killed daemon keeps its port until the kernel has detached its probes.
Result<UniqueFd> listen_on(const SocketAddress& address) {
  constexpr std::chrono::milliseconds kRetryPeriod{20};
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  for (bool first = true;; first = false) {
    UniqueFd fd(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;
    if (fd && setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd.get(), address.get(), address.size) == 0 && listen(fd.get(), SOMAXCONN) == 0) {
      return fd;
    }
    if (errno != EADDRINUSE || std::chrono::steady_clock::now() > deadline) {
      return fail_errno("cannot listen on {}", address.text());
    }
    if (first) spdlog::info("{} is in use; waiting for it to be released", address.text());
    std::this_thread::sleep_for(kRetryPeriod);
  }
}

void warn_if_public(const std::string& path) {
  if (struct stat info{}; stat(path.c_str(), &info) == 0 && (info.st_mode & S_IROTH) != 0) {
    spdlog::warn("every user may read {}; chmod o-r it", printable(path));
  }
}

}  // namespace

Result<std::unique_ptr<Listener>> Listener::open(const ListenSettings& settings) {
  const auto address = choose_listen_address(settings);
  if (!address) return fail(address.error());
  auto secrets = read_listen_secrets(settings);
  if (!secrets) return fail(secrets.error());
  auto fd = listen_on(*address);
  if (!fd) return fail(fd.error());
  warn_if_public(settings.token_file);
  warn_if_public(settings.tls_key_file);
  if (!address->is_loopback() && !secrets->token.empty() && secrets->tls_cert.empty()) {
    spdlog::warn("without TLS, the token crosses the network in the clear");
  }
  return std::unique_ptr<Listener>(new Listener(settings, *std::move(secrets), *std::move(fd)));
}

Result<std::unique_ptr<HttpServer>> Listener::start_server(const ListenSecrets& secrets) {
  UniqueFd copy(fcntl(socket_.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return fail_errno("cannot start the HTTP server");
  auto server =
      HttpServer::start(std::move(copy), handler_,
                        {.identify = [this](int connection) { return identify(connection); },
                         .takes_bodies = false,
                         .tls_cert = secrets.tls_cert,
                         .tls_key = secrets.tls_key});
  if (server || secrets.tls_cert.empty()) return server;
  return fail(ErrorKind::kInvalid,
              "cannot serve TLS with {} and {}: the key must be the certificate's own, and have no "
              "passphrase",
              printable(settings_.tls_cert_file), printable(settings_.tls_key_file));
}

Client Listener::identify(int connection) const {
  constexpr uint32_t kUnknownUser = -1;
  if (!checks_users()) return {Client::Kind::kHost, host_id(SocketAddress::of_peer(connection))};
  const uint32_t user = find_client_socket(connection).value_or(ClientSocket{kUnknownUser}).user;
  return {user == 0 ? Client::Kind::kPrivileged : Client::Kind::kUser, user};
}

Status Listener::serve(const AccessRules& access, Handler handler) {
  handler_ = [this, &access, answer = std::move(handler)](const HttpRequest& request) {
    if (auto rejection = check_host_and_token(request)) return *std::move(rejection);
    if (!checks_users()) return answer(request, {.privileged = true, .over_tcp = true});
    const auto peer = find_client_socket(request.connection).and_then(loopback_peer);
    if (!peer) return error_page(request, peer.error());
    return answer(request, {*peer, access.is_privileged(*peer), /*over_tcp=*/true});
  };
  auto server = start_server(secrets_);
  if (!server) return fail(server.error());
  server_ = *std::move(server);
  SocketAddress bound{.size = sizeof bound.storage};
  getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&bound.storage), &bound.size);
  spdlog::info("serving metrics, profiles and reports on {}://{}/, {}",
               secrets_.tls_cert.empty() ? "http" : "https", bound.text(),
               checks_users()      ? "to local users, by the socket's access rules"
               : settings_.no_auth ? "to anyone who can connect"
                                   : "to those with the token");
  return {};
}

Status Listener::reload() {
  auto secrets = read_listen_secrets(settings_);
  if (!secrets) return fail(secrets.error());
  // libmicrohttpd takes a certificate only as it starts.
  if (secrets->tls_cert != secrets_.tls_cert || secrets->tls_key != secrets_.tls_key) {
    auto server = start_server(*secrets);
    if (!server) return fail(server.error());
    std::erase_if(retiring_, [](const std::future<void>& retired) {
      return retired.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    server_->stop_accepting();
    retiring_.push_back(std::async(std::launch::async, &Listener::retire, this,
                                   std::exchange(server_, *std::move(server))));
  }
  const std::lock_guard lock(mutex_);
  secrets_ = *std::move(secrets);
  return {};
}

// Destroying a server cuts off its requests, of which the longest is a delta of ten minutes. A
// client that has only just connected may still be in its handshake.
void Listener::retire(std::unique_ptr<HttpServer> server) const {
  using std::chrono::steady_clock;
  const auto earliest = steady_clock::now() + std::chrono::seconds(5);
  const auto latest = earliest + std::chrono::minutes(11);
  while (!closing_ && steady_clock::now() < (server->is_answering() ? latest : earliest)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
}

// A web page can reach a private address under a name that its author controls (DNS rebinding), so
// only names that are known to be this host's pass. An address is no such name.
bool Listener::accepts_host(const std::string& name) const {
  in6_addr unused{};
  utsname system{};
  uname(&system);
  return inet_pton(AF_INET, name.c_str(), &unused) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &unused) == 1 || name == "localhost" ||
         name == settings_.address->host || name == absl::AsciiStrToLower(system.nodename) ||
         std::ranges::any_of(settings_.hosts, [&](const std::string& pattern) {
           return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
         });
}

std::optional<HttpResponse> Listener::check_host_and_token(const HttpRequest& request) {
  const std::string name = name_in_host_header(request.host);
  if (name.empty()) return plain_error_response({ErrorKind::kInvalid, "the request has no Host"});
  if (!accepts_host(name)) {
    return plain_error_response(
        {ErrorKind::kDenied,
         fmt::format("'{}' is not known as a name of this host; add it with --listen-host, or to "
                     "hosts under [listen]",
                     name)},
        421);
  }
  const std::lock_guard lock(mutex_);
  if (secrets_.token.empty() || is_same_secret(token_in(request.authorization), secrets_.token)) {
    return {};
  }
  HttpResponse rejection = error_page(
      request,
      {ErrorKind::kDenied,
       "this needs the daemon's token, as 'Authorization: Bearer TOKEN' or as any user's password"},
      401,
      {{"To sign in with a browser, reload this page. When it asks, give any user name, and the "
        "token as the password.",
        "The token is on the daemon's host, in the file that token_file under [listen] or "
        "--listen-token-file names."}});
  rejection.headers.emplace_back("WWW-Authenticate", R"(Bearer realm="alloctrace")");
  rejection.headers.emplace_back("WWW-Authenticate", R"(Basic realm="alloctrace")");
  return rejection;
}

}  // namespace alloctrace::daemon

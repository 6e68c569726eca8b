#include "daemon/config/listen_settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/c_handle.h"
#include "base/files.h"
#include "base/text.h"
#include "daemon/config/config_values.h"

namespace alloctrace::daemon {
namespace {

constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenFileBytes = 4096;
constexpr size_t kMaxPemBytes = size_t{1} << 20;

// An error never shows the token.
Result<std::string> read_token(const std::string& path) {
  const auto text = read_file(path, kMaxTokenFileBytes);
  if (!text) return fail(text.error());
  const std::string token(absl::StripAsciiWhitespace(absl::StripPrefix(*text, "\xef\xbb\xbf")));
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return fail(ErrorKind::kInvalid, "{} must hold the token alone: one line of ASCII, no spaces",
                printable(path));
  }
  if (token.size() < kMinTokenBytes) {
    return fail(ErrorKind::kInvalid,
                "the token in {} has {} characters, and needs {}; `openssl rand -hex 32` makes one",
                printable(path), token.size(), kMinTokenBytes);
  }
  return token;
}

Result<std::string> read_pem(const std::string& path, std::string_view kind) {
  auto text = read_file(path, kMaxPemBytes);
  if (!text || text->find(fmt::format("{}-----", kind)) != std::string::npos) return text;
  return fail(ErrorKind::kInvalid, "{} holds no {} in PEM form", printable(path),
              absl::AsciiStrToLower(std::string(kind)));
}

// IPv4 first, because "localhost" and ":PORT" should work where IPv6 is off.
Result<SocketAddress> resolve(const ListenAddress& address) {
  const addrinfo hints{.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int code = getaddrinfo(address.host.empty() ? nullptr : address.host.c_str(),
                               std::to_string(address.port).c_str(), &hints, &found);
  if (code != 0) {
    return fail(ErrorKind::kNotFound, "cannot find the address of '{}' to listen on: {}",
                printable(address.host), gai_strerror(code));
  }
  const CHandle<addrinfo, freeaddrinfo> owner(found);
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;
  SocketAddress resolved{.size = chosen->ai_addrlen};
  std::memcpy(&resolved.storage, chosen->ai_addr, chosen->ai_addrlen);
  return resolved;
}

}  // namespace

Result<ListenAddress> parse_listen_address(const std::string& text) {
  const size_t colon = text.rfind(':');
  std::string host = absl::AsciiStrToLower(text.substr(0, colon));
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto port = number_between(0, UINT16_MAX)(text.substr(colon + 1));
  const auto is_valid = [&](char byte) {
    return absl::ascii_isgraph(byte) && byte != '/' && byte != '[' && (bracketed || byte != ':');
  };
  if (colon == std::string::npos || !port || !std::ranges::all_of(host, is_valid)) {
    return fail(ErrorKind::kInvalid,
                "'{}' is not HOST:PORT; write it like 127.0.0.1:9747, [::1]:9747 or :9747",
                printable(text));
  }
  return ListenAddress{host, static_cast<uint16_t>(*port)};
}

Result<std::string> parse_host_pattern(const std::string& text) {
  if (text.find_first_of(":/ ") == std::string::npos)
    return parse_text(absl::AsciiStrToLower(text));
  return fail(ErrorKind::kInvalid,
              "'{}' must be a name alone, without a port, like web1.example.com or *.example.com",
              printable(text));
}

Result<ListenSecrets> read_listen_secrets(const ListenSettings& settings) {
  if (settings.tls_cert_file.empty() != settings.tls_key_file.empty()) {
    return fail(ErrorKind::kInvalid,
                "TLS needs both a certificate and its key: --listen-tls-cert and --listen-tls-key, "
                "or tls_cert and tls_key under [listen]");
  }
  const bool tls = !settings.tls_cert_file.empty();
  const auto token = settings.token_file.empty() ? "" : read_token(settings.token_file);
  const auto cert = tls ? read_pem(settings.tls_cert_file, "CERTIFICATE") : "";
  const auto key = tls ? read_pem(settings.tls_key_file, "PRIVATE KEY") : "";
  for (const auto* file : {&token, &cert, &key}) {
    if (!*file) return fail(file->error());
  }
  return ListenSecrets{*token, *cert, *key};
}

SocketAddress SocketAddress::of_peer(int connection) {
  SocketAddress peer{.size = sizeof(sockaddr_storage)};
  getpeername(connection, reinterpret_cast<sockaddr*>(&peer.storage), &peer.size);
  return peer;
}

bool SocketAddress::is_loopback() const {
  constexpr uint8_t kLoopbackNet = 127;
  if (storage.ss_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in&>(storage).sin_addr.s_addr) >> 24 ==
           kLoopbackNet;
  }
  const in6_addr& address = reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == kLoopbackNet);
}

std::string SocketAddress::text() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(get(), size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return storage.ss_family == AF_INET ? fmt::format("{}:{}", host.data(), port.data())
                                      : fmt::format("[{}]:{}", host.data(), port.data());
}

Result<SocketAddress> choose_listen_address(const ListenSettings& settings) {
  if (settings.no_auth && !settings.token_file.empty()) {
    return fail(ErrorKind::kInvalid,
                "both a token file and no_auth (--listen-no-auth) are given; choose one");
  }
  auto address = resolve(settings.address.value());
  if (!address || address->is_loopback() || settings.no_auth || !settings.token_file.empty()) {
    return address;
  }
  return fail(ErrorKind::kInvalid,
              "{} is beyond loopback, where it would show every process's stacks to anyone. Give "
              "--listen-token-file (token_file under [listen]), or accept that with "
              "--listen-no-auth (no_auth = true)",
              address->text());
}

Status check_listen_settings(const ListenSettings& settings) {
  if (!settings.address) return {};
  // A name may only be unknown for now, which is a reason to start again later and no mistake.
  if (const auto address = choose_listen_address(settings);
      !address && address.error().kind != ErrorKind::kNotFound) {
    return fail(address.error());
  }
  return read_listen_secrets(settings).map([](const ListenSecrets&) {});
}

}  // namespace alloctrace::daemon

#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace alloctrace::daemon {

struct ListenAddress {
  std::string host;  // empty for every address of the machine
  uint16_t port = 0;
};

// "127.0.0.1:9747", "[::1]:9747", "localhost:9747" or ":9747".
Result<ListenAddress> parse_listen_address(const std::string& text);

// A host's name without a port, or an fnmatch(3) pattern for such names. It is put in lower case.
Result<std::string> parse_host_pattern(const std::string& text);

struct ListenSettings {
  std::optional<ListenAddress> address;  // absent: the daemon does not listen
  std::string token_file;
  bool no_auth = false;
  std::string tls_cert_file;
  std::string tls_key_file;
  std::vector<std::string> hosts;
};

// What the settings' files hold. Each is empty if there is no such file.
struct ListenSecrets {
  std::string token;
  std::string tls_cert;
  std::string tls_key;
};
Result<ListenSecrets> read_listen_secrets(const ListenSettings& settings);

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;

  static SocketAddress of_peer(int connection);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  bool is_loopback() const;
  std::string text() const;  // "127.0.0.1:9747"
};

// Where to listen. It is an error if that would let others in without a token, unasked.
Result<SocketAddress> choose_listen_address(const ListenSettings& settings);

// All that can be told without listening. Settings without an address pass.
Status check_listen_settings(const ListenSettings& settings);

}  // namespace alloctrace::daemon

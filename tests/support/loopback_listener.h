#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <stdexcept>
#include <string>

#include "base/unique_fd.h"

namespace alloctrace::testing {

// A TCP socket that listens on a free port of loopback.
class LoopbackListener {
 public:
  explicit LoopbackListener(int socket_flags = 0)
      : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | socket_flags, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* any = reinterpret_cast<sockaddr*>(&address);
    if (bind(fd(), any, size) != 0 || listen(fd(), 16) != 0 || getsockname(fd(), any, &size) != 0)
      throw std::runtime_error("cannot listen on loopback");
    host_ = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  }

  int fd() const { return socket_.get(); }
  const std::string& host() const { return host_; }  // with the port
  std::string url() const { return "http://" + host_; }

 private:
  UniqueFd socket_;
  std::string host_;
};

}  // namespace alloctrace::testing

#include "sources/shm/recorder_socket.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <random>

#include "abi/preload.h"
#include "os/proc_text.h"

namespace alloctrace::shm {
namespace {

constexpr size_t kMaxSilentConnections = 512;

recorder_address make_address() {
  recorder_address address{};
  std::random_device random;
  for (char* secret : {address.socket, address.hello_secret, address.welcome_secret})
    fmt::format_to(secret, "{:08x}{:08x}", random(), random());
  fmt::format_to(
      address.seccomp_filters, "{:04}",
      std::min(count_seccomp_filters(os::read_proc_file(getpid(), "status").c_str()), 9999U));
  return address;
}

}  // namespace

Result<RecorderSocket> RecorderSocket::listen() {
  const recorder_address address = make_address();
  sockaddr_un name{AF_UNIX, "\0" RECORDER_VARIABLE};
  std::copy_n(address.socket, SECRET_CHARS, name.sun_path + sizeof RECORDER_VARIABLE);
  UniqueFd listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&name),
           sizeof name.sun_family + sizeof RECORDER_VARIABLE + SECRET_CHARS) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    return fail_errno("cannot open a socket for the recorder");
  }
  return RecorderSocket(std::move(listener), address);
}

std::string RecorderSocket::variable() const {
  return RECORDER_VARIABLE "=" +
         std::string(reinterpret_cast<const char*>(&address_), sizeof address_);
}

std::optional<RecorderSocket::Caller> RecorderSocket::read_hello(UniqueFd connection) const {
  recorder_hello hello{};
  ucred peer{};
  socklen_t peer_bytes = sizeof peer;
  if (recv(connection.get(), &hello, sizeof hello, 0) != sizeof hello ||
      hello.protocol != RECORDER_PROTOCOL ||
      !std::ranges::equal(hello.secret, address_.hello_secret) ||
      getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &peer_bytes) != 0) {
    return std::nullopt;
  }
  // A process that has given up waiting has gone on to other things.
  pollfd hung_up{connection.get(), POLLRDHUP, 0};
  if (poll(&hung_up, 1, 0) != 0) return std::nullopt;
  return Caller{std::move(connection), peer.pid, hello.forked_from};
}

std::optional<RecorderSocket::Caller> RecorderSocket::await_caller(int stop_fd) {
  for (;;) {
    std::vector<pollfd> fds{{stop_fd, POLLIN, 0}, {listener_.get(), POLLIN, 0}};
    for (const UniqueFd& connection : silent_) fds.push_back({connection.get(), POLLIN, 0});
    if (poll(fds.data(), fds.size(), -1) < 0) continue;
    if (fds[0].revents != 0) return std::nullopt;
    const auto ready =
        std::find_if(fds.begin() + 2, fds.end(), [](const pollfd& fd) { return fd.revents != 0; });
    if (ready != fds.end()) {
      const auto entry = silent_.begin() + (ready - fds.begin() - 2);
      UniqueFd connection = std::move(*entry);
      silent_.erase(entry);
      if (auto caller = read_hello(std::move(connection))) return caller;
      continue;
    }
    UniqueFd connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!connection) {
      poll(fds.data(), 1, 10);  // out of descriptors, for now
      continue;
    }
    if (silent_.size() == kMaxSilentConnections) silent_.erase(silent_.begin());
    silent_.push_back(std::move(connection));
  }
}

void RecorderSocket::welcome(const Caller& caller, int control_fd, int region_fd) const {
  iovec secret{const_cast<char*>(address_.welcome_secret), sizeof(recorder_welcome)};
  const std::array fds{control_fd, region_fd};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fds)> rights{};
  msghdr message{.msg_iov = &secret,
                 .msg_iovlen = 1,
                 .msg_control = rights.data(),
                 .msg_controllen = rights.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {CMSG_LEN(sizeof fds), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), fds.data(), sizeof fds);
  sendmsg(caller.connection.get(), &message, MSG_NOSIGNAL);
}

}  // namespace alloctrace::shm

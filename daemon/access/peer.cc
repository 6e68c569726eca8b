#include "daemon/access/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "os/cgroups.h"
#include "os/process.h"
#include "os/ptrace_rule.h"

namespace alloctrace::daemon {
namespace {

constexpr int kPeerPidfdOption = 77;  // SO_PEERPIDFD, since Linux 6.5

std::vector<gid_t> supplementary_groups_of(int connection) {
  socklen_t size = 0;
  getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);  // ERANGE, and the size
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) return {};
  return groups;
}

std::shared_ptr<const os::PinnedProcess> process_of(int connection, pid_t pid) {
  if (pid == 0) return nullptr;
  int pidfd = -1;
  socklen_t size = sizeof pidfd;
  if (getsockopt(connection, SOL_SOCKET, kPeerPidfdOption, &pidfd, &size) == 0) {
    return std::make_shared<os::PinnedProcess>(pid, UniqueFd(pidfd));
  }
  if (errno != ENOPROTOOPT) return nullptr;
  auto process = os::PinnedProcess::open(pid);
  return process ? std::make_shared<os::PinnedProcess>(*std::move(process)) : nullptr;
}

Failure unknown_client(std::string_view why) {
  return fail(
      ErrorKind::kDenied,
      "cannot tell which user is asking: {}. Use the Unix socket, or give the daemon a token", why);
}

// Copies the port and address that getsockname() or getpeername() gives. Returns their family.
uint8_t read_endpoint(decltype(&getsockname) get, int connection, __be16& port, __be32* address) {
  sockaddr_in6 ipv6{};
  socklen_t size = sizeof ipv6;
  if (get(connection, reinterpret_cast<sockaddr*>(&ipv6), &size) != 0) return AF_UNSPEC;
  sockaddr_in ipv4{};
  std::memcpy(&ipv4, &ipv6, sizeof ipv4);
  port = ipv6.sin6_port;  // at the same offset in both
  if (ipv4.sin_family == AF_INET) {
    *address = ipv4.sin_addr.s_addr;
  } else {
    std::memcpy(address, &ipv6.sin6_addr, sizeof ipv6.sin6_addr);  // the kernel unmaps IPv4 itself
  }
  return static_cast<uint8_t>(ipv6.sin6_family);
}

}  // namespace

std::optional<Peer> unix_peer(int connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return {};
  return Peer{peer.uid, peer.gid, supplementary_groups_of(connection),
              process_of(connection, peer.pid)};
}

Result<ClientSocket> find_client_socket(int connection) {
  constexpr uint32_t kLoopbackInterface = 1;
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{.nlmsg_len = sizeof request,
             .nlmsg_type = SOCK_DIAG_BY_FAMILY,
             .nlmsg_flags = NLM_F_REQUEST},
            {.sdiag_protocol = IPPROTO_TCP,
             .id = {.idiag_if = kLoopbackInterface,
                    .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  inet_diag_sockid& id = request.body.id;
  read_endpoint(getsockname, connection, id.idiag_dport, id.idiag_dst);
  request.body.sdiag_family = read_endpoint(getpeername, connection, id.idiag_sport, id.idiag_src);

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const UniqueFd kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!kernel || send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) < 0) {
    return unknown_client(system_error(errno, "sock_diag over AF_NETLINK").message);
  }
  if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return unknown_client("its socket is not on this host, or the kernel lacks tcp_diag");
  }
  // A closed socket has no inode, and reports user 0. Once it is gone altogether, the lookup falls
  // back on whichever socket listens on its port.
  if (reply.body.idiag_inode == 0 || reply.body.idiag_state == TCP_LISTEN) {
    return unknown_client("it has closed its socket");
  }
  return ClientSocket{reply.body.idiag_uid, reply.body.idiag_inode};
}

Result<Peer> loopback_peer(const ClientSocket& socket) {
  if (socket.user == 0) return Peer();
  for (const pid_t pid : os::list_processes()) {
    if (os::owner_of(pid) != socket.user) continue;
    auto process = os::PinnedProcess::open(pid);
    if (!process || !os::holds_socket(pid, socket.inode)) continue;
    // A setuid or setgid program may have inherited the socket, and must not lend it its IDs.
    const auto holder = os::read_credentials(pid);
    if (holder && std::ranges::count(holder->users, socket.user) == 3 &&
        std::ranges::count(holder->groups, holder->groups[0]) == 3 && !process->ended()) {
      return Peer{socket.user, holder->groups[0], holder->supplementary_groups,
                  std::make_shared<os::PinnedProcess>(*std::move(process))};
    }
  }
  return unknown_client("no process that runs with just its user's IDs holds its socket");
}

}  // namespace alloctrace::daemon

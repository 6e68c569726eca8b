#include "daemon/access/peer.h"

#include <sys/socket.h>

namespace alloctrace::daemon {
namespace {

constexpr int kPeerPidfdOption = 77;  // SO_PEERPIDFD, since Linux 6.5

std::vector<gid_t> other_groups_of(int connection) {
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

}  // namespace

std::optional<Peer> peer_of(int connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return {};
  if (peer.uid == static_cast<uid_t>(-1)) return {};  // what a TCP socket answers
  return Peer{peer.uid, peer.gid, other_groups_of(connection), process_of(connection, peer.pid)};
}

}  // namespace alloctrace::daemon

// Who is at the other end of a connection, as the kernel says.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <vector>

#include "base/result.h"
#include "os/pinned_process.h"

namespace alloctrace::daemon {

struct Peer {
  uid_t user = 0;
  gid_t group = 0;
  std::vector<gid_t> supplementary_groups;
  std::shared_ptr<const os::PinnedProcess> process;  // null if it has ended, or has no PID here
};

// With the IDs that the kernel recorded when the client connected.
std::optional<Peer> unix_peer(int connection);

// The client's end of a TCP connection within this host.
struct ClientSocket {
  uid_t user = 0;
  uint32_t inode = 0;
};

// Asks sock_diag. It is an error if the client is on another host, or has closed its socket.
Result<ClientSocket> find_client_socket(int connection);

// A socket has a user but no groups, so those come from a process of that user that holds it. This
// reads all of the user's descriptor tables. Root needs no groups, and gets no process.
Result<Peer> loopback_peer(const ClientSocket& socket);

}  // namespace alloctrace::daemon

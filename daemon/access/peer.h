#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <vector>

#include "os/pinned_process.h"

namespace alloctrace::daemon {

// Who connected to a Unix socket, as the kernel recorded it at that moment.
struct Peer {
  uid_t user = 0;
  gid_t group = 0;
  std::vector<gid_t> other_groups;
  std::shared_ptr<const os::PinnedProcess> process;  // null if it has ended, or has no PID here
};

// Absent for a socket of any other family.
std::optional<Peer> peer_of(int connection);

}  // namespace alloctrace::daemon

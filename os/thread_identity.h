// The IDs and names of a process's threads.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace alloctrace::os {

struct ThreadIdentity {
  uint32_t id = 0;
  uint32_t namespace_id = 0;  // as the thread sees itself
  std::string name;           // any bytes
};

// Nothing if it has ended.
std::optional<ThreadIdentity> read_thread_identity(pid_t thread);
std::vector<ThreadIdentity> read_thread_identities(pid_t pid);

}  // namespace alloctrace::os

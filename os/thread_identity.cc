#include "os/thread_identity.h"

#include "os/process.h"

namespace alloctrace::os {

std::optional<ThreadIdentity> read_thread_identity(pid_t thread) {
  const std::string status = read_proc_file(thread, "status");
  const std::optional<std::string_view> ids = Fields(status).find("NSpid");
  std::string name = read_proc_file(thread, "comm");
  if (!ids || name.empty()) return std::nullopt;
  name.pop_back();  // a newline
  return ThreadIdentity{static_cast<uint32_t>(thread),
                        static_cast<uint32_t>(to_number(ids->substr(ids->rfind('\t') + 1))),
                        std::move(name)};
}

std::vector<ThreadIdentity> read_thread_identities(pid_t pid) {
  std::vector<ThreadIdentity> identities;
  for (const pid_t thread : list_threads(pid)) {
    if (auto identity = read_thread_identity(thread)) identities.push_back(*std::move(identity));
  }
  return identities;
}

}  // namespace alloctrace::os

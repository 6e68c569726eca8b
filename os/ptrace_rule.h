// The kernel's rule for who may ptrace whom, worked out from /proc. Where /proc does not show
// enough, the answer is no. Security modules other than Yama are not consulted.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/result.h"

namespace alloctrace::os {

struct Credentials {
  std::array<uid_t, 3> users{};  // real, effective and saved
  std::array<gid_t, 3> groups{};
  std::vector<gid_t> supplementary_groups;
  uint64_t permitted_capabilities = 0;
  uint64_t ambient_capabilities = 0;
  bool dumpable = false;
  bool in_our_user_namespace = false;
  // Who made the outermost user namespace that holds it, below ours. They hold every capability
  // in there, as the owner of a rootless container does.
  std::optional<uid_t> namespace_owner;
};

// Absent for a process without memory: one that is ending or gone, or a kernel thread.
std::optional<Credentials> read_credentials(pid_t pid);

// A would-be tracer in our own user namespace.
struct Tracer {
  uid_t user = 0;
  gid_t group = 0;
  uint64_t capabilities = 0;
};

// Whether the process is the tracer's own, so that it may be told why it is refused.
bool belongs_to(const Credentials& target, const Tracer& tracer);

// An error's message completes "process N ...".
Status check_ptrace(const Tracer& tracer, const Credentials& target);

// What Yama adds for a tracer that attaches. `scope` is kernel.yama.ptrace_scope.
Status check_yama(int scope, const Credentials& target, bool descends_from_tracer);
int read_yama_scope();

}  // namespace alloctrace::os

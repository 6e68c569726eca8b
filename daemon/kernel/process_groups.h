// Which processes there are, and what each belongs to.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace alloctrace::kernel {

inline constexpr size_t kContainerIdDigits = 64;
inline constexpr size_t kShortContainerIdDigits = 12;

// All printable. Each is empty when there is none.
struct Placement {
  std::string cgroup;
  std::string unit;       // the innermost systemd service or scope
  std::string container;  // the first 12 digits of its ID, or its name
};

Placement parse_placement(std::string_view proc_cgroup);
Placement read_placement(pid_t pid);

// Kernel threads too.
std::vector<pid_t> list_processes();
std::vector<pid_t> list_children(pid_t pid);
// In that folder of the cgroup hierarchy and those below it.
std::vector<pid_t> list_cgroup_members(const std::string& folder);

}  // namespace alloctrace::kernel

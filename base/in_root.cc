#include "base/in_root.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdint>

namespace alloctrace {

UniqueFd open_in_root(int root_fd, const std::string& path, int flags) {
  constexpr int kMaxTries = 128;  // one new mount namespace can spoil a dozen in a row
  open_how how{.flags = static_cast<uint64_t>(flags | O_CLOEXEC),
               .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  // EAGAIN: something on the host was renamed or mounted while ".." was followed.
  for (int tries = 0; tries < kMaxTries; ++tries) {
    const long fd = syscall(SYS_openat2, root_fd, path.c_str(), &how, sizeof how);
    if (fd >= 0 || errno != EAGAIN) return UniqueFd(static_cast<int>(fd));
  }
  return {};
}

}  // namespace alloctrace

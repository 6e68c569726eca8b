#include "base/files.h"

#include <fcntl.h>

#include <array>

namespace alloctrace {

Result<std::string> read_all(int fd, size_t max_bytes, std::string_view name) {
  std::string bytes;
  std::array<char, 65536> buffer;
  for (;;) {
    const ssize_t count = read(fd, buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count < 0) {
      if (errno == EINTR) continue;
      return fail_errno("cannot read {}", name);
    }
    if (bytes.size() + static_cast<size_t>(count) > max_bytes) {
      return fail(ErrorKind::kLimit, "{} is larger than the limit of {} bytes", name, max_bytes);
    }
    bytes.append(buffer.data(), static_cast<size_t>(count));
  }
}

std::string read_at_most(int fd, uint64_t offset, size_t bytes) {
  std::string found(bytes, '\0');
  const ssize_t count = pread(fd, found.data(), bytes, static_cast<off_t>(offset));
  found.resize(count > 0 ? static_cast<size_t>(count) : 0);
  return found;
}

Result<std::string> read_file(const std::string& path, size_t max_bytes) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return fail_errno("cannot read {}", path);
  return read_all(fd.get(), max_bytes, path);
}

Status write_all(int fd, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count < 0) {
      if (errno == EINTR) continue;
      return fail_errno("cannot write {}", name);
    }
    bytes.remove_prefix(static_cast<size_t>(count));
  }
  return {};
}

std::string path_of_fd(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

}  // namespace alloctrace

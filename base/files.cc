#include "base/files.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>
#include <optional>

namespace alloctrace {
namespace {

struct Draft {
  UniqueFd fd;
  std::string path;
};

// A new file in the folder of `destination`, so that it can be renamed over it.
Result<Draft> create_draft(const std::string& destination, const std::string& shown) {
  uint64_t unique = 0;
  if (getrandom(&unique, sizeof unique, 0) < 0) return fail_errno("cannot write {}", shown);
  const std::string path =
      std::filesystem::path(destination).replace_filename(fmt::format(".draft-{:x}", unique));
  UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!fd) return fail_errno("cannot write {}", shown);
  return Draft{std::move(fd), path};
}

// Where a chain of symbolic links ends, whether or not a file is there yet.
struct LinkEnd {
  std::filesystem::path path;
  std::optional<int> fd;  // when it is one of our descriptors, as /dev/stdout is
};

LinkEnd follow_links(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;  // as in the kernel
  std::error_code error;
  for (int links = 0; links < kMaxLinks; ++links) {
    const auto target = std::filesystem::read_symlink(path, error);
    if (error) break;
    if (std::filesystem::equivalent(path.parent_path(), "/proc/self/fd", error)) {
      return {path, std::stoi(path.filename())};
    }
    path = path.parent_path() / target;
  }
  return {path, {}};
}

}  // namespace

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

Result<OutputFile> OutputFile::create(const std::string& path) {
  if (path.empty()) return fail(ErrorKind::kInvalid, "the output path is empty");
  struct stat info {};
  const bool exists = stat(path.c_str(), &info) == 0;
  if (!exists && errno != ENOENT) return fail_errno("cannot write {}", path);
  const LinkEnd end = follow_links(path);
  if (end.fd) {
    // A file behind the descriptor must not be replaced: its other writers would lose it.
    UniqueFd fd(fcntl(*end.fd, F_DUPFD_CLOEXEC, 0));
    if (!fd) return fail_errno("cannot write {}", path);
    if ((fcntl(fd.get(), F_GETFL) & O_ACCMODE) == O_RDONLY) {
      return fail(ErrorKind::kInvalid, "cannot write {}: it is open only for reading", path);
    }
    return OutputFile(path, path, std::move(fd));
  }
  if (exists && !S_ISREG(info.st_mode)) {
    UniqueFd fd(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
    if (!fd) return fail_errno("cannot write {}", path);
    return OutputFile(path, path, std::move(fd));
  }
  if (exists && faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) {
    return fail_errno("cannot write {}", path);
  }
  const std::string destination = end.path;
  const auto trial = create_draft(destination, path);
  if (!trial) return fail(trial.error());
  unlink(trial->path.c_str());
  return OutputFile(path, destination, UniqueFd());
}

Status OutputFile::commit(std::string_view bytes) {
  if (in_place_) return write_all(in_place_.get(), bytes, path_);
  const auto draft = create_draft(destination_, path_);
  if (!draft) return fail(draft.error());
  if (struct stat earlier{}; stat(destination_.c_str(), &earlier) == 0) {
    fchmod(draft->fd.get(), earlier.st_mode & 0777);
  }
  Status written = write_all(draft->fd.get(), bytes, path_);
  if (written &&
      (fsync(draft->fd.get()) != 0 || rename(draft->path.c_str(), destination_.c_str()) != 0)) {
    written = fail_errno("cannot write {}", path_);
  }
  if (!written) unlink(draft->path.c_str());
  return written;
}

}  // namespace alloctrace

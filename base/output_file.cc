#include "base/output_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <charconv>
#include <climits>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <optional>

#include "base/files.h"
#include "base/text.h"

namespace alloctrace {
namespace {

constexpr int kMaxLinks = 40;  // as in the kernel
constexpr mode_t kPrivateMode = S_IRUSR | S_IWUSR;

// SUDO_UID or SUDO_GID. Only root can act for another user.
std::optional<uint32_t> sudo_id(const char* variable) {
  const char* value = geteuid() == 0 ? std::getenv(variable) : nullptr;
  const std::string_view text = value != nullptr ? value : "";
  uint32_t id = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), id);
  return error == std::errc() && end == text.end() ? std::optional(id) : std::nullopt;
}

bool is_trusted_user(uid_t user) {
  return user == 0 || user == geteuid() || user == sudo_id("SUDO_UID");
}

// Whether another user may have put `entry` in `folder`. Without fs.protected_hardlinks, they can
// also give a second name to a link or FIFO of ours.
bool is_planted(const struct stat& entry, int folder) {
  struct stat around {};
  if (!is_trusted_user(entry.st_uid) || fstat(folder, &around) != 0) return true;
  return entry.st_nlink > 1 &&
         (!is_trusted_user(around.st_uid) || (around.st_mode & (S_IWGRP | S_IWOTH)) != 0);
}

bool is_in_procfs(int folder) {
  struct statfs info {};
  return fstatfs(folder, &info) == 0 && info.f_type == PROC_SUPER_MAGIC;
}

// Where a path leads. The descriptors are O_PATH.
struct PathEnd {
  UniqueFd folder;
  std::filesystem::path path;  // with its links followed, but for those of /proc
  UniqueFd entry;              // not open if the last component does not exist yet
  struct stat info {};
};

// The kernel follows anybody's link unless fs.protected_symlinks is set, and even then outside
// sticky folders. So each component is opened without following it, and checked by descriptor.
Result<PathEnd> resolve_output_path(const std::filesystem::path& path, const std::string& shown) {
  std::deque<std::filesystem::path> rest(path.begin(), path.end());
  PathEnd end{.folder = UniqueFd(AT_FDCWD)};
  if (path.is_relative()) rest.emplace_front(".");
  for (int links = 0;;) {
    const std::filesystem::path name =
        rest.front().empty() ? "." : rest.front();  // after a final /
    rest.pop_front();
    const int folder = end.folder.get();
    const int follow = is_in_procfs(folder) ? 0 : O_NOFOLLOW;  // nobody can plant a link there
    end.entry = UniqueFd(openat(folder, name.c_str(), O_PATH | O_CLOEXEC | follow));
    end.path /= name;
    if (!end.entry && errno == ENOENT && rest.empty()) return end;
    if (!end.entry || fstat(end.entry.get(), &end.info) != 0) {
      return fail_errno("cannot write {}", shown);
    }
    const bool redirects = !S_ISDIR(end.info.st_mode) && !S_ISREG(end.info.st_mode);
    if (redirects && follow == O_NOFOLLOW && is_planted(end.info, folder)) {
      return fail(ErrorKind::kDenied,
                  "cannot write {}: {} is a {} that another user may have put there; remove it, or "
                  "choose another path",
                  shown, printable(end.path.string()),
                  S_ISLNK(end.info.st_mode) ? "symbolic link" : "special file");
    }
    if (S_ISLNK(end.info.st_mode)) {
      std::string text(PATH_MAX, '\0');
      const ssize_t size = readlinkat(end.entry.get(), "", text.data(), text.size());
      if (size <= 0 || ++links > kMaxLinks)
        return fail(system_error(ELOOP, "cannot write " + shown));
      const std::filesystem::path target = text.substr(0, static_cast<size_t>(size));
      rest.insert(rest.begin(), target.begin(), target.end());
      end.path = end.path.parent_path();
    } else if (rest.empty()) {
      return end;
    } else {
      end.folder = std::move(end.entry);
    }
  }
}

// A file behind a descriptor must not be replaced: its other writers would lose it.
Result<UniqueFd> open_in_place(const PathEnd& end, const std::string& shown) {
  std::error_code ignored;
  const bool is_our_descriptor =
      !S_ISDIR(end.info.st_mode) && equivalent(end.path.parent_path(), "/proc/self/fd", ignored);
  UniqueFd fd(is_our_descriptor ? fcntl(std::stoi(end.path.filename()), F_DUPFD_CLOEXEC, 0)
                                : open(path_of_fd(end.entry.get()).c_str(),
                                       O_WRONLY | O_CLOEXEC | O_NOCTTY |
                                           (S_ISREG(end.info.st_mode) ? O_APPEND : 0)));
  if (!fd) return fail_errno("cannot write {}", shown);
  if ((fcntl(fd.get(), F_GETFL) & O_ACCMODE) != O_RDONLY) return fd;
  return fail(ErrorKind::kInvalid, "cannot write {}: it is open only for reading", shown);
}

struct TempFile {
  UniqueFd fd;
  std::string name;
};

// A new file beside the destination, so that it can be renamed over it.
Result<TempFile> create_temp_file(int folder, const std::string& shown) {
  uint64_t unique = 0;
  if (getrandom(&unique, sizeof unique, 0) < 0) return fail_errno("cannot write {}", shown);
  const std::string name = fmt::format(".draft-{:x}", unique);
  UniqueFd fd(openat(folder, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kPrivateMode));
  if (!fd) return fail_errno("cannot write {}", shown);
  return TempFile{std::move(fd), name};
}

// Some file systems refuse both calls (FAT, NFS with root_squash), which must not cost a recording.
void make_private_to_caller(int fd) {
  constexpr uint32_t kUnchanged = -1;
  fchmod(fd, kPrivateMode);  // the umask may have taken the owner's bits
  if (const auto user = sudo_id("SUDO_UID")) {
    std::ignore = fchown(fd, *user, sudo_id("SUDO_GID").value_or(kUnchanged));
  }
}

}  // namespace

Result<OutputFile> OutputFile::create(const std::string& path) {
  if (path.empty()) return fail(ErrorKind::kInvalid, "the output path is empty");
  const auto end = resolve_output_path(path, path);
  if (!end) return fail(end.error());
  const int folder = end->folder.get();
  const bool is_descriptor = is_in_procfs(folder) && !is_in_procfs(end->entry.get());
  if (end->entry && (is_descriptor || !S_ISREG(end->info.st_mode))) {
    return open_in_place(*end, path).map([&](UniqueFd&& fd) {
      return OutputFile(path, path, std::move(fd));
    });
  }
  if (end->entry && faccessat(folder, end->path.filename().c_str(), W_OK, AT_EACCESS) != 0) {
    return fail_errno("cannot write {}", path);
  }
  const auto trial = create_temp_file(folder, path);
  if (!trial) return fail(trial.error());
  unlinkat(folder, trial->name.c_str(), 0);
  return OutputFile(path, end->path, UniqueFd());
}

// The folder is looked up again, because a traced command may have replaced it, and a descriptor
// kept since create() would have held its mount busy. Whatever has the name by now is replaced.
Status OutputFile::commit(std::string_view bytes) {
  if (in_place_) return write_all(in_place_.get(), bytes, path_);
  const std::filesystem::path destination = destination_;
  const auto parent = resolve_output_path(destination.parent_path() / ".", path_);
  if (!parent) return fail(parent.error());
  const int folder = parent->entry.get();
  const auto temp = create_temp_file(folder, path_);
  if (!temp) return fail(temp.error());
  make_private_to_caller(temp->fd.get());
  Status written = write_all(temp->fd.get(), bytes, path_);
  if (written && (fsync(temp->fd.get()) != 0 || renameat(folder, temp->name.c_str(), folder,
                                                         destination.filename().c_str()) != 0)) {
    written = fail_errno("cannot write {}", path_);
  }
  if (!written) unlinkat(folder, temp->name.c_str(), 0);
  return written;
}

}  // namespace alloctrace

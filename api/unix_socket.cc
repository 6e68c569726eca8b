#include "api/unix_socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <filesystem>

#include "base/files.h"
#include "base/text.h"

namespace alloctrace::api {
namespace {

Result<sockaddr_un> address_of(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty()) return fail(ErrorKind::kInvalid, "the socket's path is empty");
  if (path.size() >= sizeof address.sun_path) {
    return fail(ErrorKind::kInvalid,
                "the socket's path {} is too long: it has {} bytes, and Linux allows {}",
                printable(path), path.size(), sizeof address.sun_path - 1);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Result<UniqueFd> new_socket() {
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd) return fail_errno("cannot create a socket");
  return fd;
}

// Creates the folder of `path` and locks it, so that of two daemons that start together neither
// takes the other's new socket for a stale one. Anyone may lock a public folder, and so the wait
// for the lock is bounded.
Result<UniqueFd> claim_folder_of(const std::string& path) {
  std::string folder = std::filesystem::path(path).parent_path();
  if (folder.empty()) folder = ".";
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) {
    std::filesystem::permissions(folder, std::filesystem::perms(0755), error);
  }
  if (error) return fail(system_error(error.value(), "cannot create " + printable(folder)));
  UniqueFd fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd) return fail_errno("cannot open {}", printable(folder));
  for (int tries = 0; tries < 100 && flock(fd.get(), LOCK_EX | LOCK_NB) != 0; ++tries) {
    usleep(10'000);
  }
  return fd;
}

// A killed daemon's socket goes on listening while the kernel detaches its BPF links and probes,
// each of which waits for an RCU grace period. A live daemon hangs up on a client that sends
// nothing, and the kernel does when it closes a dead one's socket. So after the hang-up, a socket
// that still listens is a live daemon's.
void await_hang_up(const sockaddr_un& address) {
  constexpr int kTimeoutMs = 30'000;
  const UniqueFd client(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (connect(client.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return;
  shutdown(client.get(), SHUT_WR);
  pollfd hang_up{.fd = client.get(), .events = POLLRDHUP};
  poll(&hang_up, 1, kTimeoutMs);
}

Status remove_if_stale(const std::string& path) {
  struct stat file {};
  if (lstat(path.c_str(), &file) != 0) return {};
  if (!S_ISSOCK(file.st_mode)) {
    return fail(ErrorKind::kInvalid, "{} exists and is not a socket; choose another --socket",
                printable(path));
  }
  const auto live = is_listened_on(path);
  if (!live) return fail(live.error());
  if (*live) {
    return fail(ErrorKind::kInvalid,
                "a daemon is already listening on {}; stop it, or choose another --socket",
                printable(path));
  }
  if (unlink(path.c_str()) != 0) return fail_errno("cannot replace {}", printable(path));
  return {};
}

}  // namespace

Result<bool> is_listened_on(const std::string& path) {
  const auto address = address_of(path);
  if (!address) return fail(address.error());
  const auto fd = new_socket();
  if (!fd) return fail(fd.error());
  if (connect(fd->get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) == 0 ||
      errno == EAGAIN) {  // its backlog is full
    return true;
  }
  if (errno == ENOENT || errno == ENOTDIR || errno == ECONNREFUSED) return false;
  return fail_errno("cannot connect to {}", printable(path));
}

Result<SocketFile> SocketFile::listen(const std::string& path) {
  const auto address = address_of(path);
  if (!address) return fail(address.error());
  await_hang_up(*address);
  const auto folder = claim_folder_of(path);
  if (!folder) return fail(folder.error());
  if (const Status removed = remove_if_stale(path); !removed) return fail(removed.error());

  auto listener = new_socket();
  if (!listener) return fail(listener.error());
  if (bind(listener->get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
      ::listen(listener->get(), SOMAXCONN) != 0) {
    return fail_errno("cannot listen on {}", printable(path));
  }
  UniqueFd file(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (!file) return fail_errno("cannot open {}", printable(path));
  // Through the descriptor, in case the folder lets others put something else at the path.
  struct stat info {};
  if (fstat(file.get(), &info) != 0 || !S_ISSOCK(info.st_mode) ||
      chmod(path_of_fd(file.get()).c_str(), 0666) != 0) {
    return fail_errno("cannot open {} to all users", printable(path));
  }
  return SocketFile(path, std::move(file), *std::move(listener));
}

SocketFile::~SocketFile() {
  struct stat ours {};
  struct stat present {};
  if (file_ && fstat(file_.get(), &ours) == 0 && lstat(path_.c_str(), &present) == 0 &&
      ours.st_dev == present.st_dev && ours.st_ino == present.st_ino) {
    unlink(path_.c_str());
  }
}

}  // namespace alloctrace::api

#include "os/partial_transfer.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include <bit>
#include <vector>

#include "os/proc_text.h"

namespace alloctrace::os {
namespace {

struct Piece {
  uint64_t start, bytes;
};

// A socket's attribute names its protocol.
bool is_blocking_stream(pid_t thread, uint64_t descriptor) {
  const std::string path = fmt::format("/proc/{}/fd/{}", thread, static_cast<int>(descriptor));
  const std::string info =
      read_proc_file(thread, fmt::format("fdinfo/{}", static_cast<int>(descriptor)));
  struct statx file {};
  if ((Fields(info).number("flags", 8) & O_NONBLOCK) != 0 ||
      statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &file) != 0) {
    return false;
  }
  if (!S_ISSOCK(file.stx_mode)) return S_ISFIFO(file.stx_mode) || S_ISCHR(file.stx_mode);
  std::array<char, 64> protocol{};
  getxattr(path.c_str(), "system.sockprotoname", protocol.data(), protocol.size() - 1);
  const std::string_view name = protocol.data();
  return name.find("TCP") != std::string_view::npos || name == "UNIX-STREAM";
}

std::vector<Piece> pieces_after(const ProcessMemory& memory, RuntimeAddress array, uint64_t count,
                                uint64_t done) {
  std::vector<Piece> left;
  for (uint64_t i = 0; i < std::min<uint64_t>(count, UIO_MAXIOV); ++i) {
    const Piece piece = memory.read_value<Piece>(array + i * sizeof(Piece)).value_or(Piece());
    const uint64_t moved = std::min(done, piece.bytes);
    done -= moved;
    if (moved < piece.bytes) left.push_back({piece.start + moved, piece.bytes - moved});
  }
  return left;
}

}  // namespace

std::optional<RestOfTransfer> rest_of_transfer(pid_t thread, const ProcessMemory& memory,
                                               SystemCall call, uint64_t done,
                                               RuntimeAddress free_top) {
  const uint64_t descriptor = call.arguments[0];
  uint64_t& second = call.arguments[1];
  uint64_t& third = call.arguments[2];
  const uint64_t flags = call.arguments[3];
  if (call.number == SYS_write || (call.number == SYS_sendto && (flags & MSG_DONTWAIT) == 0) ||
      (call.number == SYS_recvfrom &&
       (flags & (MSG_WAITALL | MSG_DONTWAIT | MSG_PEEK)) == MSG_WAITALL)) {
    if (done >= third || !is_blocking_stream(thread, descriptor)) return std::nullopt;
    second += done;
    third -= done;
    return RestOfTransfer{call, free_top};
  }

  const bool is_message = call.number == SYS_sendmsg && (third & MSG_DONTWAIT) == 0;
  if (!is_message && call.number != SYS_writev && call.number != SYS_pwritev2) return std::nullopt;
  const msghdr message =
      is_message ? memory.read_value<msghdr>({second}).value_or(msghdr()) : msghdr();
  const std::vector<Piece> left =
      is_message ? pieces_after(memory, {std::bit_cast<uint64_t>(message.msg_iov)},
                                message.msg_iovlen, done)
                 : pieces_after(memory, {second}, third, done);
  const size_t bytes = left.size() * sizeof(Piece);
  const RuntimeAddress array{free_top.value - bytes};
  if (left.empty() || !is_blocking_stream(thread, descriptor) ||
      !memory.write(array, {reinterpret_cast<const char*>(left.data()), bytes})) {
    return std::nullopt;
  }
  if (!is_message) {
    second = array.value;
    third = left.size();
    return RestOfTransfer{call, array};
  }
  // Its ancillary data has gone with the first part.
  second = array.value - sizeof message;
  const msghdr rest{.msg_iov = std::bit_cast<iovec*>(array.value), .msg_iovlen = left.size()};
  return memory.write_value({second}, rest) ? std::optional(RestOfTransfer{call, {second}})
                                            : std::nullopt;
}

}  // namespace alloctrace::os

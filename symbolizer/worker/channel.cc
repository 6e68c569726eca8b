#include "symbolizer/worker/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>
#include <cstring>

namespace alloctrace::symbolizer {
namespace {

struct Header {
  MessageKind kind;
  uint32_t body_bytes;
};

struct alignas(cmsghdr) ControlBuffer {
  char bytes[CMSG_SPACE(sizeof(int))] = {};
};

Failure closed() { return fail(ErrorKind::kNotFound, "the connection was closed"); }

Failure too_long(size_t bytes, size_t limit) {
  return fail(ErrorKind::kInvalid, "a message of {} bytes; the limit is {}", bytes, limit);
}

// Room for exactly one descriptor.
cmsghdr* add_control(msghdr& message, ControlBuffer& buffer) {
  message.msg_control = buffer.bytes;
  message.msg_controllen = CMSG_LEN(sizeof(int));
  return reinterpret_cast<cmsghdr*>(buffer.bytes);
}

}  // namespace

Status Channel::await(short events, Deadline deadline) const {
  for (;;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return fail(ErrorKind::kLimit, "the deadline passed");
    pollfd watched{.fd = socket_.get(), .events = events};
    const int ready = poll(&watched, 1, static_cast<int>(std::min<int64_t>(left.count(), INT_MAX)));
    if (ready > 0) return {};
    if (ready < 0 && errno != EINTR) return fail_errno("cannot wait on the connection");
  }
}

bool Channel::is_quiet() const {
  pollfd watched{.fd = socket_.get(), .events = POLLIN};
  return poll(&watched, 1, 0) <= 0;
}

Status Channel::send(MessageKind kind, std::string_view body, int fd, Deadline deadline) {
  if (body.size() > kMaxMessageBytes) return too_long(body.size(), kMaxMessageBytes);
  Header header{kind, static_cast<uint32_t>(body.size())};
  iovec parts[] = {{&header, sizeof header}, {const_cast<char*>(body.data()), body.size()}};
  msghdr message{.msg_iov = parts, .msg_iovlen = std::size(parts)};
  ControlBuffer buffer;
  if (fd >= 0) {
    cmsghdr* control = add_control(message, buffer);
    *control = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(control), &fd, sizeof fd);
  }

  while (parts[0].iov_len + parts[1].iov_len > 0) {
    ssize_t sent = sendmsg(socket_.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0) {
      if (errno == EPIPE || errno == ECONNRESET) return closed();
      if (errno != EAGAIN && errno != EINTR) return fail_errno("cannot send a message");
      if (auto ready = await(POLLOUT, deadline); !ready) return ready;
      continue;
    }
    message.msg_control = nullptr;
    message.msg_controllen = 0;
    for (iovec& part : parts) {
      const size_t done = std::min(part.iov_len, static_cast<size_t>(sent));
      part = {static_cast<char*>(part.iov_base) + done, part.iov_len - done};
      sent -= static_cast<ssize_t>(done);
    }
  }
  return {};
}

Status Channel::receive_exactly(std::span<char> bytes, Descriptor descriptor, UniqueFd& fd,
                                Deadline deadline) {
  while (!bytes.empty()) {
    iovec part{bytes.data(), bytes.size()};
    msghdr message{.msg_iov = &part, .msg_iovlen = 1};
    ControlBuffer buffer;
    if (descriptor == Descriptor::kAccepted && !fd) add_control(message, buffer);
    const ssize_t received = recvmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received == 0 || (received < 0 && errno == ECONNRESET)) return closed();
    if (received < 0) {
      if (errno != EAGAIN && errno != EINTR) return fail_errno("cannot receive a message");
      if (auto ready = await(POLLIN, deadline); !ready) return ready;
      continue;
    }
    if (cmsghdr* control = CMSG_FIRSTHDR(&message); control && control->cmsg_type == SCM_RIGHTS) {
      int passed = -1;
      std::memcpy(&passed, CMSG_DATA(control), sizeof passed);
      fd.reset(passed);
    }
    if ((message.msg_flags & MSG_CTRUNC) != 0) {
      return fail(ErrorKind::kInvalid, "a message with too many descriptors");
    }
    bytes = bytes.subspan(static_cast<size_t>(received));
  }
  return {};
}

Result<Message> Channel::receive(size_t max_bytes, Descriptor descriptor, Deadline deadline) {
  Header header{};
  Message message;
  const Status began = receive_exactly({reinterpret_cast<char*>(&header), sizeof header},
                                       descriptor, message.fd, deadline);
  if (!began) return fail(began.error());
  if (header.body_bytes > max_bytes) return too_long(header.body_bytes, max_bytes);
  message.kind = header.kind;
  message.body.resize(header.body_bytes);
  if (auto ended = receive_exactly(message.body, Descriptor::kRefused, message.fd, deadline);
      !ended) {
    return fail(ended.error());
  }
  return message;
}

}  // namespace alloctrace::symbolizer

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
  char bytes[CMSG_SPACE(kMaxMessageFds * sizeof(int))] = {};
};

Failure closed() { return fail(ErrorKind::kNotFound, "the connection was closed"); }

void attach_fds(msghdr& message, ControlBuffer& buffer, std::span<const int> fds) {
  message.msg_control = buffer.bytes;
  message.msg_controllen = CMSG_SPACE(fds.size_bytes());
  auto* control = reinterpret_cast<cmsghdr*>(buffer.bytes);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(fds.size_bytes());
  std::memcpy(CMSG_DATA(control), fds.data(), fds.size_bytes());
}

void collect_fds(msghdr& message, std::vector<UniqueFd>& fds) {
  cmsghdr* control = CMSG_FIRSTHDR(&message);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS) return;
  for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= control->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(control) + at, sizeof fd);
    fds.emplace_back(fd);
  }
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

Status Channel::send(MessageKind kind, std::string_view body, std::span<const int> fds,
                     Deadline deadline) {
  if (body.size() > kMaxMessageBytes || fds.size() > kMaxMessageFds) {
    return fail(ErrorKind::kInvalid,
                "a message of {} bytes and {} descriptors; the limits are {} and {}", body.size(),
                fds.size(), kMaxMessageBytes, kMaxMessageFds);
  }
  Header header{kind, static_cast<uint32_t>(body.size())};
  iovec parts[] = {{&header, sizeof header}, {const_cast<char*>(body.data()), body.size()}};
  msghdr message{.msg_iov = parts, .msg_iovlen = std::size(parts)};
  ControlBuffer buffer;
  if (!fds.empty()) attach_fds(message, buffer, fds);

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

Status Channel::receive_exactly(std::span<char> bytes, size_t max_fds, std::vector<UniqueFd>& fds,
                                Deadline deadline) {
  while (!bytes.empty()) {
    iovec part{bytes.data(), bytes.size()};
    msghdr message{.msg_iov = &part, .msg_iovlen = 1};
    ControlBuffer buffer;
    if (fds.size() < max_fds) {
      message.msg_control = buffer.bytes;
      message.msg_controllen = CMSG_LEN((max_fds - fds.size()) * sizeof(int));
    }
    const ssize_t received = recvmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received == 0 || (received < 0 && errno == ECONNRESET)) return closed();
    if (received < 0) {
      if (errno != EAGAIN && errno != EINTR) return fail_errno("cannot receive a message");
      if (auto ready = await(POLLIN, deadline); !ready) return ready;
      continue;
    }
    collect_fds(message, fds);
    if ((message.msg_flags & MSG_CTRUNC) != 0) {
      return fail(ErrorKind::kInvalid, "a message with too many descriptors");
    }
    bytes = bytes.subspan(static_cast<size_t>(received));
  }
  return {};
}

Result<Message> Channel::receive(size_t max_bytes, size_t max_fds, Deadline deadline) {
  Header header{};
  Message message;
  const Status began = receive_exactly({reinterpret_cast<char*>(&header), sizeof header},
                                       std::min(max_fds, kMaxMessageFds), message.fds, deadline);
  if (!began) return fail(began.error());
  if (header.body_bytes > max_bytes) {
    return fail(ErrorKind::kInvalid, "a message of {} bytes; the limit is {}", header.body_bytes,
                max_bytes);
  }
  message.kind = header.kind;
  message.body.resize(header.body_bytes);
  if (auto ended = receive_exactly(message.body, 0, message.fds, deadline); !ended) {
    return fail(ended.error());
  }
  return message;
}

}  // namespace alloctrace::symbolizer

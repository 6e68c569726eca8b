#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::symbolizer {

inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;
inline constexpr size_t kMaxMessageFds = 16;

enum class MessageKind : uint32_t {
  // To the worker.
  kInspect,
  kUnwindTable,
  kLayout,
  kName,
  kFile,  // answers kQuestion, with one descriptor or none
  // From the worker.
  kAnswer,
  kFailure,
  kQuestion,
};

struct Message {
  MessageKind kind = MessageKind::kFailure;
  std::string body;
  std::vector<UniqueFd> fds;
};

using Deadline = std::chrono::steady_clock::time_point;
inline constexpr Deadline kNoDeadline = Deadline::max();

// One end of a Unix stream socket that carries messages with descriptors. After any failure it is
// out of step and must be dropped. A closed peer is kNotFound and a passed deadline kLimit.
class Channel {
 public:
  explicit Channel(UniqueFd socket) : socket_(std::move(socket)) {}

  Status send(MessageKind kind, std::string_view body, std::span<const int> fds, Deadline deadline);

  // Descriptors beyond `max_fds` never enter this process.
  Result<Message> receive(size_t max_bytes, size_t max_fds, Deadline deadline);

  // False if the peer has closed its end, or has sent something.
  bool is_quiet() const;

 private:
  Status await(short events, Deadline deadline) const;
  Status receive_exactly(std::span<char> bytes, size_t max_fds, std::vector<UniqueFd>& fds,
                         Deadline deadline);

  UniqueFd socket_;
};

}  // namespace alloctrace::symbolizer

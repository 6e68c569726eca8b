#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::symbolizer {

inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;

enum class MessageKind : uint32_t {
  // To the worker.
  kInspect,
  kUnwindTable,
  kLayout,
  kRuntime,
  kName,
  kFile,  // answers kFileQuery, with one descriptor or none
  // From the worker.
  kAnswer,
  kFailure,
  kFileQuery,
};

struct Message {
  MessageKind kind = MessageKind::kFailure;
  std::string body;
  UniqueFd fd;
};

using Deadline = std::chrono::steady_clock::time_point;
inline constexpr Deadline kNoDeadline = Deadline::max();

// One end of a Unix stream socket that carries messages, each with at most one descriptor. After
// any failure it is out of step and must be dropped. A closed peer is kNotFound and a passed
// deadline kLimit.
class Channel {
 public:
  explicit Channel(UniqueFd socket) : socket_(std::move(socket)) {}

  // `fd` is -1 for none.
  Status send(MessageKind kind, std::string_view body, int fd, Deadline deadline);

  // A descriptor that is refused never enters this process.
  enum class Descriptor { kRefused, kAccepted };
  Result<Message> receive(size_t max_bytes, Descriptor descriptor, Deadline deadline);

  // False if the peer has closed its end, or has sent something.
  bool is_quiet() const;

 private:
  Status await(short events, Deadline deadline) const;
  Status receive_exactly(std::span<char> bytes, Descriptor descriptor, UniqueFd& fd,
                         Deadline deadline);

  UniqueFd socket_;
};

}  // namespace alloctrace::symbolizer

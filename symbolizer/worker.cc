#include "symbolizer/worker.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/units.h"
#include "symbolizer/runtimes/runtime.h"
#include "symbolizer/worker/launch.h"
#include "symbolizer/worker/wire.h"

namespace alloctrace::symbolizer {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMaxQueryBytes = size_t{64} << 10;
constexpr int kMaxQueries = 4096;

// `status` is the worker's wait status.
Failure explain_failure(const Error& broken, std::optional<int> status,
                        const WorkerLimits& limits) {
  if (broken.kind == ErrorKind::kLimit) {
    return fail(ErrorKind::kLimit, "reading the file took more than {}",
                format_duration(std::chrono::nanoseconds(limits.deadline).count()));
  }
  if (broken.kind != ErrorKind::kNotFound) {
    return fail(broken.kind, "the ELF worker was stopped: {}", broken.message);
  }
  if (!status) return fail(ErrorKind::kSystem, "the ELF worker ended while reading the file");
  if (WIFEXITED(*status) && WEXITSTATUS(*status) == kOutOfMemoryStatus) {
    return fail(ErrorKind::kLimit, "reading the file took more than {} of memory",
                format_bytes(limits.memory_bytes));
  }
  if (WIFEXITED(*status)) {
    return fail(ErrorKind::kSystem, "the ELF worker ended with status {} while reading the file",
                WEXITSTATUS(*status));
  }
  if (WTERMSIG(*status) == SIGBUS) {
    return fail(ErrorKind::kInvalid, "the file was cut short while it was being read");
  }
  return fail(ErrorKind::kSystem, "the ELF worker ended with signal {} while reading the file",
              WTERMSIG(*status));
}

}  // namespace

struct Worker::Request {
  MessageKind kind;
  std::string_view body;
  int fd;
  size_t max_answer_bytes;
  std::chrono::milliseconds deadline;
  FileProvider provide = provide_no_file;
};

Status Worker::start() {
  // A worker that ended while idle is replaced without failing anyone's request.
  if (channel_ && channel_->is_quiet()) return {};
  channel_.reset();
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return fail_errno("cannot create a socket for the ELF worker");
  }
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  Status started = process_.start(theirs.get(), limits_.memory_bytes);
  if (started) channel_.emplace(std::move(ours));
  return started;
}

Result<Message> Worker::exchange(Channel& channel, const Request& request) {
  Deadline deadline = Clock::now() + request.deadline;
  Status sent = channel.send(request.kind, request.body, request.fd, deadline);
  for (int queries = 0; sent; ++queries) {
    auto reply = channel.receive(request.max_answer_bytes, Channel::Descriptor::kRefused, deadline);
    if (!reply || reply->kind == MessageKind::kAnswer || reply->kind == MessageKind::kFailure) {
      return reply;
    }
    if (reply->kind != MessageKind::kFileQuery) {
      return fail(ErrorKind::kInvalid, "an unexpected message");
    }
    if (reply->body.size() > kMaxQueryBytes || queries == kMaxQueries) {
      return fail(ErrorKind::kInvalid, "it asked for too many files");
    }
    const auto asked = Clock::now();
    const UniqueFd file = request.provide(reply->body);
    deadline += Clock::now() - asked;
    sent = channel.send(MessageKind::kFile, {}, file.get(), deadline);
  }
  return fail(sent.error());
}

Result<std::string> Worker::call(const Request& request) {
  if (const Status started = start(); !started) return fail(started.error());
  auto reply = exchange(*channel_, request);
  if (!reply) {
    const std::optional<int> status = process_.stop();
    channel_.reset();
    return explain_failure(reply.error(), status, {request.deadline, limits_.memory_bytes});
  }
  if (reply->kind == MessageKind::kFailure) return fail(decode_error(reply->body));
  return std::move(reply->body);
}

Result<std::string> Worker::call_about(int fd, MessageKind kind, std::string_view body,
                                       size_t max_answer_bytes, const FileProvider& provide) {
  if (fcntl(fd, F_GETFD) < 0) return fail_errno("cannot hand a file to the ELF worker");
  return call({kind, body, fd, max_answer_bytes, limits_.deadline, provide});
}

Result<ElfSummary> Worker::inspect(int fd, const InspectRequest& request,
                                   const FileProvider& provide) {
  return call_about(fd, MessageKind::kInspect, encode(request), kMaxSummaryBytes, provide)
      .and_then([&](const std::string& body) { return decode_summary(body, request); });
}

Result<std::vector<unwind_row>> Worker::unwind_table(int fd) {
  return call_about(fd, MessageKind::kUnwindTable, {}, kMaxMessageBytes)
      .and_then(decode_unwind_table);
}

Result<ElfLayout> Worker::layout(int fd) {
  return call_about(fd, MessageKind::kLayout, {}, kMaxSummaryBytes).and_then(decode_layout);
}

proto::RuntimeFile Worker::runtime(int fd) {
  const auto body = call_about(fd, MessageKind::kRuntime, {}, kMaxSummaryBytes);
  proto::RuntimeFile file;
  if (!body || !file.ParseFromString(*body) || runtime_module_of(file) == nullptr) file.Clear();
  return file;
}

Result<std::string> Worker::name(std::string_view request, int fd,
                                 std::chrono::milliseconds deadline, const FileProvider& provide) {
  return call({MessageKind::kName, request, fd, kMaxMessageBytes, deadline, provide});
}

}  // namespace alloctrace::symbolizer

#include "symbolizer/worker.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cstring>
#include <optional>

#include "base/units.h"
#include "symbolizer/worker/channel.h"
#include "symbolizer/worker/launch.h"
#include "symbolizer/worker/wire.h"
#include "symbolizer/worker/worker_process.h"

namespace alloctrace::symbolizer {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMaxQuestionBytes = size_t{64} << 10;
constexpr int kMaxQuestions = 4096;

struct Request {
  MessageKind kind;
  std::string_view body;
  std::span<const int> fds;
  size_t max_answer_bytes;
  std::chrono::milliseconds deadline;
  const FileProvider* provide = nullptr;
};

Result<Message> converse(Channel& channel, const Request& request) {
  Deadline deadline = Clock::now() + request.deadline;
  Status sent = channel.send(request.kind, request.body, request.fds, deadline);
  for (int questions = 0; sent; ++questions) {
    auto reply = channel.receive(request.max_answer_bytes, 0, deadline);
    if (!reply || reply->kind == MessageKind::kAnswer || reply->kind == MessageKind::kFailure) {
      return reply;
    }
    if (reply->kind != MessageKind::kQuestion || request.provide == nullptr) {
      return fail(ErrorKind::kInvalid, "an unexpected message");
    }
    if (reply->body.size() > kMaxQuestionBytes || questions == kMaxQuestions) {
      return fail(ErrorKind::kInvalid, "it asked for too many files");
    }
    const auto asked = Clock::now();
    const UniqueFd file = *request.provide ? (*request.provide)(reply->body) : UniqueFd();
    deadline += Clock::now() - asked;
    const int fd = file.get();
    sent = channel.send(MessageKind::kFile, {}, std::span(&fd, file ? 1 : 0), deadline);
  }
  return fail(sent.error());
}

}  // namespace

class Worker::Connection {
 public:
  explicit Connection(const WorkerLimits& limits) : limits_(limits) {}

  pid_t pid() const { return process_.pid(); }

  Result<Channel*> open() {
    // A worker that ended while idle is replaced without failing anyone's request.
    if (channel_ && channel_->is_quiet()) return &*channel_;
    channel_.reset();
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
      return fail_errno("cannot create a socket for the ELF worker");
    }
    UniqueFd ours(ends[0]);
    const UniqueFd theirs(ends[1]);
    if (auto started = process_.start(theirs.get(), limits_.memory_bytes); !started) {
      return fail(started.error());
    }
    return &channel_.emplace(std::move(ours));
  }

  Result<std::string> ask(const Request& request) {
    for (const int fd : request.fds) {
      if (fcntl(fd, F_GETFD) < 0) return fail_errno("cannot hand a file to the ELF worker");
    }
    const auto channel = open();
    if (!channel) return fail(channel.error());
    auto reply = converse(**channel, request);
    if (!reply) {
      const std::optional<int> status = process_.stop();
      channel_.reset();
      return explain(reply.error(), status, request);
    }
    if (reply->kind == MessageKind::kFailure) return fail(decode_error(reply->body));
    return std::move(reply->body);
  }

  Result<std::string> ask_about(int fd, MessageKind kind, std::string_view body,
                                size_t max_answer_bytes) {
    return ask({kind, body, std::span(&fd, 1), max_answer_bytes, limits_.deadline});
  }

 private:
  Failure explain(const Error& broken, std::optional<int> status, const Request& request) const {
    if (broken.kind == ErrorKind::kLimit) {
      return fail(ErrorKind::kLimit, "reading the file took more than {}",
                  format_duration(std::chrono::nanoseconds(request.deadline).count()));
    }
    if (broken.kind != ErrorKind::kNotFound) {
      return fail(broken.kind, "the ELF worker was stopped: {}", broken.message);
    }
    if (!status) return fail(ErrorKind::kSystem, "the ELF worker ended while reading the file");
    if (WIFEXITED(*status) && WEXITSTATUS(*status) == kOutOfMemoryStatus) {
      return fail(ErrorKind::kLimit, "reading the file took more than {} of memory",
                  format_bytes(limits_.memory_bytes));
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

  WorkerLimits limits_;
  WorkerProcess process_;
  std::optional<Channel> channel_;
};

Worker::Worker() : Worker(WorkerLimits{}) {}
Worker::Worker(const WorkerLimits& limits) : connection_(std::make_unique<Connection>(limits)) {}
Worker::~Worker() = default;

Status Worker::start() {
  return connection_->open().map([](Channel*) {});
}

pid_t Worker::pid() const { return connection_->pid(); }

Result<ElfSummary> Worker::inspect(int fd, const InspectRequest& request) {
  return connection_->ask_about(fd, MessageKind::kInspect, encode(request), kMaxSummaryBytes)
      .and_then([&](const std::string& body) { return decode_summary(body, request); });
}

Result<std::vector<unwind_row>> Worker::unwind_table(int fd) {
  return connection_->ask_about(fd, MessageKind::kUnwindTable, {}, kMaxMessageBytes)
      .and_then(decode_unwind_table);
}

Result<ElfLayout> Worker::layout(int fd) {
  return connection_->ask_about(fd, MessageKind::kLayout, {}, kMaxSummaryBytes)
      .and_then(decode_layout);
}

Result<std::string> Worker::name(std::string_view request, std::span<const int> fds,
                                 std::chrono::milliseconds deadline, const FileProvider& provide) {
  return connection_->ask({MessageKind::kName, request, fds, kMaxMessageBytes, deadline, &provide});
}

}  // namespace alloctrace::symbolizer

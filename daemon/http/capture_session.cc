#include "daemon/http/capture_session.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include <array>

#include "api/encoding.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/access/redaction.h"
#include "proto/capture_cost.h"
#include "proto/recording_file.h"

namespace alloctrace::daemon {
namespace {

using proto::Recording;

// The kernel may wake a poll late by 0.1% of its timeout, so long waits are taken in steps.
constexpr std::chrono::milliseconds kLongestWait{1000};
// Probes slow a program, which an ordinary user must not be able to do to a setuid one for long.
constexpr std::chrono::milliseconds kGrantCheckPeriod{50};

Failure withheld(pid_t pid) {
  return fail(ErrorKind::kDenied,
              "process {} ran another program or changed its privileges during the capture, so the "
              "recording is withheld; capture it again, or use sudo",
              pid);
}

Result<RecordingFile> file_of(const Recording& recording) {
  auto bytes = proto::encode_recording(recording);
  if (!bytes) return fail(bytes.error());
  bytes->shrink_to_fit();
  return std::make_shared<const std::string>(*std::move(bytes));
}

engine::CaptureProgress totals_of(const Recording& recording) {
  engine::CaptureProgress totals{.elapsed_ns = recording.duration_ns(),
                                 .lost_events = recording.losses().events()};
  for (const proto::Process& process : recording.processes()) {
    totals.slowdown = std::max(totals.slowdown, proto::slowdown_of(process.cost()));
    totals.has_begun_sampling |= process.cost().has_sampled_since_ns();
    for (const proto::Usage& usage : process.usage()) {
      totals.allocations += usage.allocated().count();
      if (process.fate() == proto::Process::FATE_REPLACED) continue;
      totals.live_bytes += usage.live().bytes();
      totals.mapped_bytes += usage.mapped().bytes();
    }
  }
  return totals;
}

void set_progress(proto::Capture& description, const engine::CaptureProgress& progress) {
  proto::Capture::Progress& message = *description.mutable_progress();
  message.set_elapsed_ns(progress.elapsed_ns);
  message.set_allocations(progress.allocations);
  message.set_live_bytes(progress.live_bytes);
  message.set_mapped_bytes(progress.mapped_bytes);
  message.set_lost_events(progress.lost_events);
  message.set_slowdown(progress.slowdown);
  message.set_has_begun_sampling(progress.has_begun_sampling);
}

const char* reason_for_end(const proto::Capture& description) {
  switch (description.ending()) {
    case Recording::ENDING_DURATION_ELAPSED: return "its duration elapsed";
    case Recording::ENDING_TARGET_EXITED: return "its target ended";
    case Recording::ENDING_OVER_BUDGET: return "it cost its target too much";
    default: return description.lease_expired() ? "its lease expired" : "it was stopped";
  }
}

}  // namespace

Result<std::shared_ptr<CaptureSession>> CaptureSession::begin(
    std::string id, const StartRequest& request, Owner owner,
    std::unique_ptr<engine::Capture> capture, std::function<void()> on_finished) {
  UniqueFd wake(eventfd(0, EFD_CLOEXEC));
  if (!wake) return fail_errno("cannot start a capture");
  std::shared_ptr<CaptureSession> session(new CaptureSession(
      std::move(id), request, std::move(owner), std::move(capture), std::move(wake)));
  session->thread_ = std::jthread([self = session.get(), notify = std::move(on_finished)] {
    self->run();
    notify();
  });
  return session;
}

CaptureSession::CaptureSession(std::string id, const StartRequest& request, Owner owner,
                               std::unique_ptr<engine::Capture> capture, UniqueFd wake)
    : id_(std::move(id)),
      request_(request),
      user_(owner.user),
      privileged_(!owner.grant),
      pids_(std::move(owner.pids)),
      wake_(std::move(wake)),
      capture_(std::move(capture)),
      grant_(std::move(owner.grant)) {
  description_.set_id(id_);
  description_.set_user(user_);
  description_.set_within_budget(!privileged_);
  description_.set_state(proto::Capture::STATE_RUNNING);
  description_.set_ending(Recording::ENDING_STILL_RUNNING);
  description_.set_pid(static_cast<uint32_t>(request.pid));
  description_.set_process_name(printable(capture_->process_name()));
  description_.set_sample_bytes(request.sample_bytes);
  description_.set_start_unix_ns(unix_ns());
  if (request.duration) *description_.mutable_duration() = api::to_message(*request.duration);
  if (request.lease) *description_.mutable_lease() = api::to_message(*request.lease);
  set_progress(description_, {});
  spdlog::info(
      "capture {} started by user {}: {} (PID {}), {}", id_, user_, description_.process_name(),
      request.pid,
      request.sample_bytes == 0 ? "exact" : "sampled every " + format_bytes(request.sample_bytes));
}

proto::Capture CaptureSession::describe() {
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<engine::Capture> capture = capture_) {
    lock.unlock();  // ingest may be behind, and the capture's end must not wait for it
    const engine::CaptureProgress progress = capture->progress();
    capture.reset();
    lock.lock();
    const bool authorized = !grant_ || (!revoked_ && grant_->state() == Grant::State::kValid);
    if (capture_ && authorized) set_progress(description_, progress);
  }
  return description_;
}

bool CaptureSession::is_revoked() {
  revoked_ = revoked_ || (grant_ && grant_->state() == Grant::State::kRevoked);
  return revoked_;
}

Result<RecordingFile> CaptureSession::encode_if_authorized(Recording recording) {
  if (!privileged_) {
    // The target may have ended, and then only the recording can tell whether it ran an exec.
    const bool one_program = recording.processes_size() == 1 &&
                             recording.processes(0).fate() != proto::Process::FATE_REPLACED;
    redact_other_processes(recording);
    const std::lock_guard lock(mutex_);
    if (!one_program || is_revoked()) return withheld(request_.pid);
  }
  return file_of(recording);
}

std::optional<CaptureSession::Finished> CaptureSession::finished() {
  const std::lock_guard lock(mutex_);
  return finished_;
}

void CaptureSession::renew_lease() {
  const std::lock_guard lock(mutex_);
  renewed_ = Clock::now();
}

CaptureSession::LeaseHold::LeaseHold(CaptureSession& session) : session_(session) {
  const std::lock_guard lock(session_.mutex_);
  ++session_.lease_holds_;
}

CaptureSession::LeaseHold::~LeaseHold() {
  const std::lock_guard lock(session_.mutex_);
  --session_.lease_holds_;
  session_.renewed_ = Clock::now();
}

Result<RecordingFile> CaptureSession::recording() {
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<engine::Capture> capture = capture_) {
    lock.unlock();
    auto so_far = encode_if_authorized(capture->read());
    capture.reset();
    lock.lock();
    if (capture_) return so_far;
  }
  await_finish(lock);
  return file_;
}

void CaptureSession::stop() {
  request_end(EndRequest::kStop);
  std::unique_lock lock(mutex_);
  await_finish(lock);
}

void CaptureSession::discard() { request_end(EndRequest::kDiscard); }

void CaptureSession::request_end(EndRequest how) {
  const std::lock_guard lock(mutex_);
  end_request_ = std::max(end_request_, how);
  eventfd_write(wake_.get(), 1);
}

void CaptureSession::await_finish(std::unique_lock<std::mutex>& lock) {
  finished_changed_.wait(lock, [this] { return finished_.has_value(); });
}

Recording::Ending CaptureSession::await_ending(std::unique_lock<std::mutex>& lock) {
  std::array<pollfd, 2> watched{
      {{.fd = capture_->target_fd(), .events = POLLIN}, {.fd = wake_.get(), .events = POLLIN}}};
  while (true) {
    if (is_revoked()) return Recording::ENDING_STOPPED;
    if (watched[0].revents != 0) {
      return capture_->over_budget() ? Recording::ENDING_OVER_BUDGET
                                     : Recording::ENDING_TARGET_EXITED;
    }
    const auto now = Clock::now();
    auto wake_at = now + (privileged_ ? kLongestWait : kGrantCheckPeriod);
    if (request_.duration) {
      if (now >= started_ + *request_.duration) return Recording::ENDING_DURATION_ELAPSED;
      wake_at = std::min(wake_at, started_ + *request_.duration);
    }
    if (end_request_ != EndRequest::kNone) return Recording::ENDING_STOPPED;
    if (request_.lease && lease_holds_ == 0) {
      if (now >= renewed_ + *request_.lease) {
        description_.set_lease_expired(true);
        return Recording::ENDING_STOPPED;
      }
      wake_at = std::min(wake_at, renewed_ + *request_.lease);
    }
    lock.unlock();
    const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(wake_at - now);
    poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
    lock.lock();
  }
}

void CaptureSession::run() {
  std::unique_lock lock(mutex_);
  const Recording::Ending ending = await_ending(lock);
  description_.set_state(proto::Capture::STATE_FINISHING);
  description_.set_ending(ending);
  const char* const reason = reason_for_end(description_);
  // A reader keeps the capture from being destroyed, so only finish() detaches its probes now.
  const bool revoked = revoked_;
  const bool needs_finish =
      (end_request_ != EndRequest::kDiscard && !revoked) || capture_.use_count() > 1;
  std::shared_ptr<engine::Capture> capture = std::move(capture_);
  lock.unlock();

  Result<RecordingFile> file = fail(ErrorKind::kNotFound, "capture {} was discarded", id_);
  if (revoked) file = withheld(request_.pid);
  engine::CaptureProgress totals;
  if (needs_finish) {
    Recording recording = capture->finish(ending);
    totals = totals_of(recording);
    file = encode_if_authorized(std::move(recording));
    spdlog::info("capture {} ended after {} because {}: {} allocations, {} events lost", id_,
                 format_duration(totals.elapsed_ns), reason, format_count(totals.allocations),
                 format_count(totals.lost_events));
  }
  capture.reset();
  if (!file) {
    const bool expected = !needs_finish || file.error().kind == ErrorKind::kDenied;
    spdlog::log(expected ? spdlog::level::info : spdlog::level::err, "{}", file.error().message);
  }

  lock.lock();
  grant_.reset();
  set_progress(description_, file ? totals : engine::CaptureProgress());
  description_.set_state(file ? proto::Capture::STATE_FINISHED : proto::Capture::STATE_FAILED);
  if (file) {
    description_.set_recording_bytes((*file)->size());
  } else {
    *description_.mutable_error() = api::to_message(file.error());
  }
  file_ = std::move(file);
  finished_ = Finished{Clock::now(), description_.recording_bytes()};
  finished_changed_.notify_all();
}

}  // namespace alloctrace::daemon

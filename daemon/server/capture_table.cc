#include "daemon/server/capture_table.h"

#include <spdlog/spdlog.h>
#include <sys/random.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "base/units.h"

namespace alloctrace::server {
namespace {

using Clock = CaptureSession::Clock;
using Session = CaptureTable::Session;

// Random, so that a client that outlives a daemon is never given another capture's recording.
Result<std::string> new_id() {
  std::array<char, 6> bytes{};
  if (getrandom(bytes.data(), bytes.size(), 0) < 0) return fail_errno("cannot make a capture ID");
  return to_hex({bytes.data(), bytes.size()});
}

struct Expiry {
  std::vector<Session> sessions;  // that are past a limit now
  Clock::time_point next;         // when age alone will put another past it
};

Expiry find_expired(const std::vector<Session>& sessions, const CaptureLimits& limits) {
  std::vector<std::pair<CaptureSession::Finished, Session>> newest_first;
  for (const Session& session : sessions) {
    if (const auto finished = session->finished()) newest_first.emplace_back(*finished, session);
  }
  std::sort(newest_first.begin(), newest_first.end(),
            [](const auto& a, const auto& b) { return a.first.at > b.first.at; });

  const auto now = Clock::now();
  Expiry expiry{.next = now + limits.finished_age};
  size_t count = 0;
  uint64_t bytes = 0;
  for (const auto& [finished, session] : newest_first) {
    ++count;
    bytes += finished.bytes;
    const auto too_old_at = finished.at + limits.finished_age;
    if (now >= too_old_at || count > limits.finished ||
        (count > 1 && bytes > limits.finished_bytes)) {
      expiry.sessions.push_back(session);
    } else {
      expiry.next = too_old_at;
    }
  }
  return expiry;
}

}  // namespace

CaptureTable::CaptureTable(agent::Engine& engine, const CaptureLimits& limits)
    : engine_(engine), limits_(limits), expirer_([this] { expire_until_closed(); }) {}

CaptureTable::~CaptureTable() { close(); }

Result<Session> CaptureTable::start(const PinnedProcess& target, const StartRequest& request) {
  std::unique_lock lock(mutex_);
  size_t running = starting_;
  for (const Session& session : sessions_) running += session->finished() ? 0 : 1;
  if (running >= limits_.running) {
    return fail(ErrorKind::kLimit, "{} captures are running, which is the limit; stop one first",
                running);
  }
  ++starting_;
  lock.unlock();
  auto session = attach(target, request);
  lock.lock();
  --starting_;
  const bool closed = closed_;
  if (session && !closed) sessions_.push_back(*session);
  expiry_due_ = true;  // it may have finished already
  changed_.notify_one();
  lock.unlock();  // a session's thread takes the lock, and its destructor waits for that thread
  if (closed) return fail(ErrorKind::kSystem, "the daemon is shutting down");
  return session;
}

Result<Session> CaptureTable::attach(const PinnedProcess& target, const StartRequest& request) {
  auto id = new_id();
  if (!id) return fail(id.error());
  auto capture = engine_.start({.pid = target.pid(), .sample_bytes = request.sample_bytes});
  if (!capture) return fail(capture.error());
  if (target.ended()) {  // the engine may have found a successor to its PID
    return fail(ErrorKind::kNotFound, "process {} ended before its capture began", target.pid());
  }
  return CaptureSession::begin(*std::move(id), request, *std::move(capture), [this] {
    const std::lock_guard lock(mutex_);
    expiry_due_ = true;
    changed_.notify_one();
  });
}

Result<Session> CaptureTable::find(std::string_view id) {
  for (const Session& session : list()) {
    if (session->id() != id) continue;
    session->renew_lease();
    return session;
  }
  return fail(ErrorKind::kNotFound,
              "no capture has the ID '{}'; a finished one is kept for at most {}, and none "
              "outlasts the daemon",
              printable(id), format_duration(limits_.finished_age.count()));
}

std::vector<Session> CaptureTable::list() {
  const std::lock_guard lock(mutex_);
  return sessions_;
}

void CaptureTable::remove(const Session& session) {
  session->discard();
  session->stop();  // it counts against the limit until its probes are out
  const std::lock_guard lock(mutex_);
  std::erase(sessions_, session);
}

void CaptureTable::close() {
  std::vector<Session> sessions;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    sessions.swap(sessions_);
    changed_.notify_one();
  }
  for (const Session& session : sessions) session->discard();
}

void CaptureTable::expire_until_closed() {
  while (true) {
    Expiry expiry = find_expired(list(), limits_);
    for (const Session& session : std::exchange(expiry.sessions, {})) {
      remove(session);
      spdlog::info("capture {} is no longer kept", session->id());
    }
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, expiry.next, [this] { return closed_ || expiry_due_; });
    if (closed_) return;
    expiry_due_ = false;
  }
}

}  // namespace alloctrace::server

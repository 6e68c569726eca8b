#include "daemon/http/capture_table.h"

#include <spdlog/spdlog.h>
#include <sys/random.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.h"
#include "base/units.h"

namespace alloctrace::daemon {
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

struct Kept {
  size_t count = 0;
  uint64_t bytes = 0;

  // False once they are past `quota`.
  bool add(uint64_t more_bytes, const CaptureQuota& quota) {
    bytes += more_bytes;
    return ++count == 1 || (count <= quota.finished && bytes <= quota.finished_bytes);
  }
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
  Kept privileged;
  Kept all_users;
  std::map<uid_t, Kept> by_user;
  for (const auto& [finished, session] : newest_first) {
    const bool fits = session->is_privileged()
                          ? privileged.add(finished.bytes, limits.privileged)
                          : by_user[session->user()].add(finished.bytes, limits.each_user) &&
                                all_users.add(finished.bytes, limits.all_users);
    const auto too_old_at = finished.at + limits.finished_age;
    if (now >= too_old_at || !fits) {
      expiry.sessions.push_back(session);
    } else {
      expiry.next = too_old_at;
    }
  }
  return expiry;
}

}  // namespace

CaptureTable::CaptureTable(engine::Engine& engine, const CaptureLimits& limits)
    : engine_(engine), limits_(limits), expirer_([this] { expire_until_closed(); }) {}

CaptureTable::~CaptureTable() { close(); }

Status CaptureTable::check_room(const Caller& caller) const {
  size_t same_class = 0;
  size_t own = 0;
  const auto count = [&](bool privileged, uid_t user) {
    if (privileged != caller.privileged) return;
    ++same_class;
    own += user == caller.peer.user ? 1 : 0;
  };
  for (const Caller* other : starting_) count(other->privileged, other->peer.user);
  for (const Session& session : sessions_) {
    if (!session->finished()) count(session->is_privileged(), session->user());
  }
  const size_t running = caller.privileged ? same_class : own;
  if (running >= (caller.privileged ? limits_.privileged : limits_.each_user).running) {
    return fail(ErrorKind::kLimit, "{} captures are running, which is the limit; stop one first",
                running);
  }
  if (!caller.privileged && same_class >= limits_.all_users.running) {
    return fail(ErrorKind::kLimit, "the daemon has no room for another capture; try again later");
  }
  return {};
}

Result<Session> CaptureTable::start(const Caller& caller, const StartRequest& request,
                                    const Authorize& authorize) {
  std::unique_lock lock(mutex_);
  if (const Status room = check_room(caller); !room) return fail(room.error());
  starting_.push_back(&caller);
  lock.unlock();
  auto session = attach(caller, request, authorize);
  lock.lock();
  starting_.erase(std::ranges::find(starting_, &caller));
  const bool closed = closed_;
  if (session && !closed) sessions_.push_back(*session);
  expiry_due_ = true;  // it may have finished already
  changed_.notify_one();
  lock.unlock();  // a session's thread takes the lock, and its destructor waits for that thread
  if (closed) return fail(ErrorKind::kSystem, "the daemon is shutting down");
  return session;
}

Result<Session> CaptureTable::attach(const Caller& caller, const StartRequest& request,
                                     const Authorize& authorize) {
  auto id = new_id();
  if (!id) return fail(id.error());
  auto pids = caller.privileged ? os::PidNamespace() : AccessRules::pid_namespace_of(caller);
  if (!pids) return fail(pids.error());
  const auto before = authorize();
  if (!before) return fail(before.error());
  auto capture = engine_.start(
      {.pid = request.pid,
       .sample_bytes = request.sample_bytes,
       .within_budget = !caller.privileged,
       .more_pids = request.more_pids,
       .follows_children = request.children,
       .heap_source = request.heap_source,
       .max_slowdown = engine::slowdown_limit(request.max_slowdown, request.heap_source)});
  // A process that was not traced until now has only just got an image to hold a grant to.
  const auto after = authorize();
  if (before->process->ended()) {  // the engine may have found a successor to its PID
    return fail(ErrorKind::kNotFound, "process {} ended before its capture began", request.pid);
  }
  if (!after) return fail(after.error());
  if (!capture) return fail(capture.error());
  return CaptureSession::begin(*std::move(id), request,
                               {caller.peer.user, after->grant, *std::move(pids)},
                               *std::move(capture), [this] {
                                 const std::lock_guard lock(mutex_);
                                 expiry_due_ = true;
                                 changed_.notify_one();
                               });
}

Result<Session> CaptureTable::find(const Caller& caller, std::string_view id) {
  for (const Session& session : list(caller)) {
    if (session->id() != id) continue;
    session->renew_lease();
    return session;
  }
  return fail(ErrorKind::kNotFound,
              "no capture has the ID '{}'; a finished one is kept for at most {}, and none "
              "outlasts the daemon",
              printable(id), format_duration(limits_.finished_age.count()));
}

std::vector<Session> CaptureTable::list(const Caller& caller) {
  const std::lock_guard lock(mutex_);
  std::vector<Session> visible = sessions_;
  std::erase_if(visible, [&](const Session& session) { return !session->is_visible_to(caller); });
  return visible;
}

void CaptureTable::remove(const Session& session) {
  session->discard();
  session->stop();  // it counts against the limit until its probes are detached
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
    Expiry expiry = find_expired(list({.privileged = true}), limits_);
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

}  // namespace alloctrace::daemon

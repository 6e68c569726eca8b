#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/result.h"
#include "base/unique_fd.h"
#include "daemon/access/access_rules.h"
#include "daemon/http/start_request.h"
#include "engine/engine.h"
#include "proto/api.pb.h"

namespace alloctrace::daemon {

// The bytes of a *.alloctrace file.
using RecordingFile = std::shared_ptr<const std::string>;

// One capture from its start to its finished recording. A thread of its own ends it, so that it
// ends on time whatever else the daemon is naming. Any thread may call it.
class CaptureSession {
 public:
  using Clock = std::chrono::steady_clock;

  struct Finished {
    Clock::time_point at;
    uint64_t bytes = 0;
  };

  // Keeps the lease from expiring while a client waits for its answer.
  class LeaseHold {
   public:
    explicit LeaseHold(CaptureSession& session);
    LeaseHold(const LeaseHold&) = delete;
    ~LeaseHold();

   private:
    CaptureSession& session_;
  };

  struct Owner {
    uid_t user = 0;
    // An ordinary user's. When it is revoked the capture fails, and all that it saw is withheld.
    std::optional<Grant> grant;
    os::PidNamespace pids;  // containers often share a user's number
  };

  // `on_finished` is called on the session's thread, and must not destroy the session.
  static Result<std::shared_ptr<CaptureSession>> begin(std::string id, const StartRequest& request,
                                                       Owner owner,
                                                       std::unique_ptr<engine::Capture> capture,
                                                       std::function<void()> on_finished);
  ~CaptureSession() { discard(); }

  const std::string& id() const { return id_; }
  uid_t user() const { return user_; }
  bool is_privileged() const { return privileged_; }
  bool is_visible_to(const Caller& caller) const {
    return caller.privileged || (!privileged_ && caller.peer.user == user_ &&
                                 AccessRules::pid_namespace_of(caller) == pids_);
  }

  proto::Capture describe();
  std::optional<Finished> finished();  // absent until it has finished or failed

  void renew_lease();

  // Everything so far if it is running; otherwise its recording, once that is ready.
  Result<RecordingFile> recording();

  // Returns when the recording is ready.
  void stop();

  // Ends it without making a recording, unless one is already being made.
  void discard();

 private:
  enum class EndRequest { kNone, kStop, kDiscard };

  CaptureSession(std::string id, const StartRequest& request, Owner owner,
                 std::unique_ptr<engine::Capture> capture, UniqueFd wake);

  void run();
  proto::Recording::Ending await_ending(std::unique_lock<std::mutex>& lock);
  bool is_revoked();  // with the lock held
  Result<RecordingFile> encode_if_authorized(proto::Recording recording);
  void request_end(EndRequest how);
  void await_finish(std::unique_lock<std::mutex>& lock);

  const std::string id_;
  const StartRequest request_;
  const uid_t user_;
  const bool privileged_;
  const os::PidNamespace pids_;
  const Clock::time_point started_ = Clock::now();
  const UniqueFd wake_;  // an eventfd, written when the end is requested

  std::mutex mutex_;
  std::condition_variable finished_changed_;
  std::shared_ptr<engine::Capture> capture_;  // null once the window closes; readers share it
  std::optional<Grant> grant_;
  bool revoked_ = false;
  proto::Capture description_;
  EndRequest end_request_ = EndRequest::kNone;
  Clock::time_point renewed_ = started_;
  int lease_holds_ = 0;
  std::optional<Finished> finished_;
  Result<RecordingFile> file_;

  std::jthread thread_;  // last: it uses the rest
};

}  // namespace alloctrace::daemon

#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "base/result.h"
#include "daemon/access/access_rules.h"
#include "daemon/http/capture_session.h"
#include "daemon/http/start_request.h"
#include "engine/engine.h"

namespace alloctrace::daemon {

struct CaptureQuota {
  size_t running = 0;
  // The oldest finished captures go first. The newest stays for its time, whatever its size.
  size_t finished = 0;
  uint64_t finished_bytes = 0;
};

// Privileged and ordinary users never take each other's room.
struct CaptureLimits {
  CaptureQuota privileged{32, 64, uint64_t{256} << 20};
  CaptureQuota each_user{4, 8, uint64_t{16} << 20};
  CaptureQuota all_users{16, 64, uint64_t{64} << 20};
  std::chrono::nanoseconds finished_age = std::chrono::hours(1);
};

// The daemon's captures, running and finished, within their limits. Any thread may call it.
class CaptureTable {
 public:
  using Session = std::shared_ptr<CaptureSession>;

  CaptureTable(engine::Engine& engine, const CaptureLimits& limits);
  ~CaptureTable();

  // `authorize` is asked for the target before the probes are attached, and again after.
  using Authorize = std::function<Result<Authorization>()>;
  Result<Session> start(const Caller& caller, const StartRequest& request,
                        const Authorize& authorize);

  // Renews the capture's lease. One that `caller` may not see is not found.
  Result<Session> find(const Caller& caller, std::string_view id);

  std::vector<Session> list(const Caller& caller);  // oldest first

  void remove(const Session& session);

  // Discards the running captures and refuses new ones, so that no request waits for long.
  void close();

 private:
  Status check_room(const Caller& caller) const;  // with the lock held
  Result<Session> attach(const Caller& caller, const StartRequest& request,
                         const Authorize& authorize);
  void expire_until_closed();

  engine::Engine& engine_;
  const CaptureLimits limits_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Session> sessions_;
  std::vector<const Caller*> starting_;
  bool expiry_due_ = false;
  bool closed_ = false;

  std::jthread expirer_;  // last: it uses the rest
};

}  // namespace alloctrace::daemon

#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "base/result.h"
#include "daemon/agent/engine.h"
#include "daemon/server/capture_session.h"
#include "daemon/server/pinned_process.h"
#include "daemon/server/start_request.h"

namespace alloctrace::server {

struct CaptureLimits {
  size_t running = 32;
  // The oldest finished captures go first. The newest stays for its time, whatever its size.
  size_t finished = 64;
  uint64_t finished_bytes = uint64_t{256} << 20;
  std::chrono::nanoseconds finished_age = std::chrono::hours(1);
};

// The daemon's captures, running and finished, within their limits. Any thread may call it.
class CaptureTable {
 public:
  using Session = std::shared_ptr<CaptureSession>;

  CaptureTable(agent::Engine& engine, const CaptureLimits& limits);
  ~CaptureTable();

  Result<Session> start(const PinnedProcess& target, const StartRequest& request);

  // Renews the capture's lease.
  Result<Session> find(std::string_view id);

  std::vector<Session> list();  // oldest first

  void remove(const Session& session);

  // Discards the running captures and refuses new ones, so that no request waits for long.
  void close();

 private:
  Result<Session> attach(const PinnedProcess& target, const StartRequest& request);
  void expire_until_closed();

  agent::Engine& engine_;
  const CaptureLimits limits_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Session> sessions_;
  size_t starting_ = 0;
  bool expiry_due_ = false;
  bool closed_ = false;

  std::jthread expirer_;  // last: it uses the rest
};

}  // namespace alloctrace::server

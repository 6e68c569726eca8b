#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "api/dump_store.h"
#include "daemon/dumps/rate_limit.h"
#include "daemon/dumps/thresholds.h"
#include "engine/deaths/death_watch.h"

namespace alloctrace::daemon {

// Writes the agent's dumps and checkpoints, on a thread of its own. Any thread may call it.
// Destroying it is a clean end: what is held back is written, and no checkpoint is left.
class Dumper {
 public:
  // Called on the dumper's thread.
  struct Listener {
    std::function<void(const std::string& path, const proto::Recording&)> written;
    std::function<void(const Error&)> failed;
  };

  Dumper(Agent& agent, engine::DeathWatch& watch, api::DumpStore store,
         const DumpSettings& settings, Listener listener);
  ~Dumper();

  void set_settings(const DumpSettings& settings);

 private:
  DumpSettings settings();
  void offer(RateLimit::Kind kind, RateLimit::MakeDump make);
  void offer_death(const engine::Death& death, const std::function<proto::Recording()>& recording);
  void offer_alarm(const Alarm& alarm);

  void serve();
  void write_due(uint64_t now_ns);
  void prune();
  // Returns how long to wait for the next.
  uint64_t check_thresholds(const DumpSettings& settings);
  void save_checkpoint(const DumpSettings& settings);

  Agent& agent_;
  engine::DeathWatch& watch_;
  api::DumpStore store_;
  const Listener listener_;

  // The thread's own.
  Thresholds thresholds_;
  std::vector<memory_facts> processes_;
  std::map<uint32_t, uint64_t> checkpointed_bytes_;  // by image
  uint64_t checkpointed_ns_ = 0;

  std::mutex mutex_;  // never held across I/O, because the ingest thread takes it
  std::condition_variable changed_;
  DumpSettings settings_;
  RateLimit rate_limit_;
  bool reconfigured_ = true;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace alloctrace::daemon

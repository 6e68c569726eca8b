#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "api/dump_store.h"
#include "daemon/agent/agent.h"
#include "daemon/dumps/rate_limit.h"
#include "daemon/dumps/thresholds.h"
#include "engine/deaths/death_watch.h"

namespace alloctrace::daemon {

struct DumpCounts {
  std::atomic<uint64_t> written = 0;
  std::atomic<uint64_t> skipped = 0;  // known when the next of their kind is written
  std::atomic<uint64_t> errors = 0;
};

// Writes the agent's dumps and checkpoints on a thread of its own, and logs one line for each dump.
// Any thread may call it. Destroying it writes the pending dumps and removes the checkpoint.
class Dumper {
 public:
  // A checkpoint that an earlier daemon left in `state_dir` becomes a dump. `counts` must outlive
  // the result.
  static Result<std::unique_ptr<Dumper>> start(Agent& agent, engine::DeathWatch& watch,
                                               const std::string& state_dir,
                                               const DumpSettings& settings, DumpCounts& counts);
  ~Dumper();

  void set_settings(const DumpSettings& settings);

 private:
  Dumper(Agent& agent, engine::DeathWatch& watch, api::DumpStore store,
         const DumpSettings& settings, DumpCounts& counts);

  DumpSettings settings();
  void offer(RateLimit::Kind kind, RateLimit::MakeDump make);
  void offer_death(const engine::Death& death, const std::function<proto::Recording()>& recording);
  void offer_alarm(const Alarm& alarm);

  void serve();
  void write_due(uint64_t now_ns);
  void log_failure(const std::string& message);
  void prune();
  // Returns how long to wait before the next check.
  uint64_t check_thresholds(const DumpSettings& settings);
  void save_checkpoint(const DumpSettings& settings);

  Agent& agent_;
  engine::DeathWatch& watch_;
  api::DumpStore store_;
  DumpCounts& counts_;

  // Only the dumper's thread uses these.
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

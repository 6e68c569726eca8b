#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/task_thread.h"
#include "daemon/agent/agent.h"
#include "daemon/agent/governor.h"
#include "daemon/agent/memory_cap.h"
#include "daemon/agent/process_discovery.h"

namespace alloctrace::daemon {

// The agent. Events reach each process's profile without it; its own thread does the periodic
// tasks: discovery, the rules, the governor's passes, growth and the memory cap.
class WatchingAgent final : public Agent, private engine::ScopeListener {
 public:
  static Result<std::unique_ptr<Agent>> start(engine::Engine& engine, const Scope& scope,
                                              const Policy& policy);
  ~WatchingAgent() override;

  void set_policy(const Policy& policy) override;
  bool watches(pid_t pid) override;
  std::vector<proto::WatchedProcess> processes() override;
  proto::AgentStatus status() override;
  Result<proto::Recording> dump(const std::vector<pid_t>& pids, bool with_regions) override;
  void on_death(WantsDeath wanted, DeliverDeath deliver) override;

 private:
  struct Watched {
    model::ImageId image = 0;
    uint64_t born_ns = 0;
    uint64_t next_rules_ns = 0;
    std::optional<Decision> decision;
  };

  // What the model is to learn of it.
  struct RuleResult {
    model::ImageId image = 0;
    bool ignored = false;
    proto::Process facts;
  };

  WatchingAgent(engine::Engine& engine, const Scope& scope);

  void image_started(uint32_t pid, model::ImageId image, uint64_t time_ns) override;
  void image_ended(uint32_t pid, const model::ImageEnd& end,
                   std::unique_ptr<model::ContinuousProfile> continuous,
                   const proto::Losses& losses) override;
  void code_changed(uint32_t pid) override { governor_->code_changed(pid); }
  void thread_exited(uint32_t pid, uint32_t thread, uint64_t time_ns) override {
    governor_->thread_exited(pid, thread, time_ns);
  }

  Policy policy();
  std::map<uint32_t, Watched> watched();
  void forget(uint32_t pid, model::ImageId image);
  void label(proto::Recording& recording) const;

  void serve();
  void discover_processes();
  void apply_rules(const Policy& policy, uint64_t now_ns);
  std::optional<RuleResult> apply_rule(const Policy& policy, uint32_t pid, const Watched& process);
  void keep_under_cap(const Policy& policy, uint64_t now_ns);
  void restart_profile(uint32_t pid, model::ImageId image);

  engine::Engine& engine_;
  engine::Pipeline& pipeline_;
  const uint64_t start_ns_;
  const uint64_t start_unix_ns_;
  engine::Subscription events_;
  ProcessDiscovery discovery_;
  std::unique_ptr<Governor> governor_;
  MemoryCap memory_cap_;
  std::atomic<uint64_t> evictions_ = 0;
  std::atomic<uint64_t> missed_deaths_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopping_ = false;
  bool policy_changed_ = false;
  Policy policy_;
  std::map<uint32_t, Watched> watched_;

  WantsDeath wants_death_;      // the ingest thread's
  DeliverDeath deliver_death_;  // the death thread's
  TaskThread deaths_;
  std::thread thread_;
};

}  // namespace alloctrace::daemon

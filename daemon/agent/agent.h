#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/task_thread.h"
#include "daemon/agent/governor.h"
#include "daemon/agent/memory_cap.h"
#include "daemon/agent/process_discovery.h"
#include "daemon/agent/sampler_attacher.h"
#include "engine/deaths/death.h"
#include "engine/engine.h"
#include "model/continuous_profile.h"
#include "proto/agent.pb.h"

namespace alloctrace::daemon {

// The always-on watch over every process in a scope. Events reach each process's profile without
// it; its own thread does the periodic tasks: discovery, the rules, the governor's passes, growth
// and the memory cap. Any thread may call it. It must not outlive its engine.
class Agent final : private engine::ScopeListener {
 public:
  // At most once, before any capture, and only with EngineOptions::always_on. Returns when every
  // process now in the scope is watched.
  static Result<std::unique_ptr<Agent>> start(engine::Engine& engine, const Scope& scope,
                                              const Policy& policy);
  ~Agent();

  void set_policy(const Policy& policy);
  bool watches(pid_t pid);

  // In order of PID. It reads /proc for each, about 0.1 ms apiece.
  std::vector<proto::WatchedProcess> processes();
  proto::AgentStatus status();

  // What is known now of these processes, named. One that is not watched is left out, and it is an
  // error (kNotFound) if all are.
  Result<proto::Recording> dump(const std::vector<pid_t>& pids, bool with_regions);

  // `wanted` runs on the ingest thread, so it must be quick and do no I/O. For a death that it
  // wants, `deliver` runs soon after, in order, on a thread of the agent's; calling `recording`
  // there names the process's last state, regions included. Set them once.
  using WantsDeath = std::function<bool(const engine::Death&)>;
  using DeliverDeath =
      std::function<void(const engine::Death&, const std::function<proto::Recording()>& recording)>;
  void on_death(WantsDeath wanted, DeliverDeath deliver);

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

  Agent(engine::Engine& engine, const Scope& scope);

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
  void attach_samplers(const Policy& policy, uint64_t now_ns);
  void keep_under_cap(const Policy& policy, uint64_t now_ns);
  void restart_profile(uint32_t pid, model::ImageId image);

  engine::Engine& engine_;
  engine::Pipeline& pipeline_;
  const uint64_t start_ns_;
  const uint64_t start_unix_ns_;
  engine::Subscription events_;
  ProcessDiscovery discovery_;
  std::unique_ptr<Governor> governor_;
  SamplerAttacher attacher_;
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

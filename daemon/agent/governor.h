#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "daemon/agent/probe_cost_calibrator.h"
#include "daemon/agent/rules.h"
#include "engine/pipeline.h"
#include "proto/agent.pb.h"

namespace alloctrace::daemon {

// Decides which processes have the agent's allocator probes, and bounds what they cost. BPF counts
// each process's hits against its allowance and raises an alarm; a thread that does nothing else
// then takes the probes out. The agent's thread calls pass(); any thread may call the rest.
class Governor {
 public:
  static Result<std::unique_ptr<Governor>> start(engine::Pipeline& pipeline, const Policy& policy);
  ~Governor();

  // Again when the policy or the process has changed.
  void enrol(uint32_t pid, model::ImageId image, uint64_t born_ns, const Decision& decision);
  void forget(uint32_t pid, model::ImageId image);

  // Takes the probes out at the next pass, and puts them back if they are still wanted.
  void restart(uint32_t pid);
  void code_changed(uint32_t pid);
  void thread_exited(uint32_t pid, uint32_t thread, uint64_t time_ns);

  void pass(const Policy& policy);

  void describe(uint32_t pid, proto::WatchedProcess& row);
  void describe(proto::AgentStatus& status);

 private:
  struct Subject {
    model::ImageId image = 0;
    uint64_t born_ns = 0;
    Decision decision;
    uint64_t next_try_ns = 0;
    unsigned sheds_in_a_row = 0;
    bool code_changed = false;
    bool must_restart = false;
    bool searched = false;  // for our sampler, since its code last changed
    bool maps_sampler = false;
    bool sampler_would_serve = false;  // as of when it last had probes

    // While it has probes:
    bool probed = false;
    bool by_sampler = false;
    uint64_t probed_ns = 0;
    pid_t anchor = 0;  // the probes stay in for as long as this thread lives
    uint64_t anchor_exited_ns = 0;
    std::vector<engine::ProbeCatalog::SetRef> sets;
    std::vector<UniqueFd> events;  // in the order of opening
    uint32_t allowance = 0;
    uint64_t lost_events = 0;  // before the probes went in
    uint64_t hits = 0;         // at the last account
    double overhead = 0;

    // Whoever turned a sampler on has chosen to pay for it, so its budget only stops a runaway.
    double budget() const { return decision.budget * (by_sampler ? 10 : 1); }
  };

  struct Candidate {
    uint32_t pid = 0;
    model::ImageId image = 0;
    std::vector<engine::ProbeCatalog::SetRef> sets;
    std::vector<proto::Allocator> allocators;
    std::string problem;  // why it has no sets
    bool by_sampler = false;
    bool sampler_would_serve = false;
  };

  using Plans = std::vector<std::pair<engine::ModuleRef, engine::ProbePlan>>;

  enum class Retry { kAtOnce, kWithBackOff };

  explicit Governor(engine::Pipeline& pipeline, ebpf::EventRing alarms)
      : pipeline_(pipeline), alarms_(std::move(alarms)) {}

  void serve_alarms();
  bool take_out(uint32_t pid, model::ImageId image, const std::string& reason, Retry retry,
                uint64_t since_ns = 0);
  void tell_reason(model::ImageId image, const std::string& reason, uint64_t time_ns);
  uint32_t allowance_for(double budget) const;

  void gauge_hits(uint64_t now_ns);
  bool account_is_due(uint64_t now_ns, double host_budget);
  void account(uint64_t now_ns, double host_budget);
  void review();
  void look_for_samplers();
  void add_probes(const Plans& plans, engine::ProbeKinds kinds, Candidate& candidate);
  Candidate examine(uint32_t pid, model::ImageId image);
  std::vector<Candidate> choose(uint64_t now_ns, const Policy& policy);
  void put_in(const std::vector<Candidate>& candidates);
  void open_set(const engine::ProbeCatalog::SetRef& set, const std::vector<Candidate>& candidates);

  engine::Pipeline& pipeline_;
  ebpf::EventRing alarms_;
  UniqueFd stop_;
  UniqueFd wake_;  // `ended_` has something
  std::atomic<uint64_t> hit_ns_ = 0;
  std::atomic<uint64_t> retry_after_ns_ = 0;

  // The agent's thread alone:
  std::unique_ptr<ProbeCostCalibrator> gauge_;
  uint64_t next_gauging_ns_ = 0;
  struct {
    uint64_t time_ns = 0;
    uint64_t hit_ns = 0;
    uint64_t budgeted_hits = 0;
    uint64_t lost_events = 0;
  } accounted_;  // as things stood at the last account
  uint64_t next_batch_ns_ = 0;
  std::set<engine::ProbeCatalog::SetRef> sets_;  // so that no other thread drops a last reference

  std::mutex mutex_;
  std::map<uint32_t, Subject> subjects_;
  std::vector<Subject> ended_;
  size_t probed_ = 0;
  double overhead_ = 0;
  uint64_t sheds_ = 0;
  uint64_t slowest_shed_ns_ = 0;

  std::thread alarm_thread_;
};

}  // namespace alloctrace::daemon

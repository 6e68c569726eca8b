#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/agent/rules.h"
#include "engine/injected_copies.h"
#include "engine/pipeline.h"
#include "engine/probes/probe_cost_calibrator.h"
#include "proto/agent.pb.h"

namespace alloctrace::daemon {

// Decides which processes have the agent's allocator probes, and bounds what they cost; the probe
// manager carries that out. BPF counts each process's hits against its allowance and raises an
// alarm, on which the probes are detached at once. The agent's thread calls pass(); any thread may
// call the rest.
class Governor {
 public:
  static Result<std::unique_ptr<Governor>> start(engine::Engine& engine, const Policy& policy,
                                                 engine::MeasureHitNs measure_hit_ns);
  ~Governor();

  // Again when the policy or the process has changed.
  void add_process(uint32_t pid, model::ImageId image, uint64_t born_ns, const Decision& decision);
  void forget(uint32_t pid, model::ImageId image);

  // Detaches the probes at the next pass, and attaches them again if they are still wanted.
  void restart(uint32_t pid);
  void code_changed(uint32_t pid);
  void thread_exited(uint32_t pid, uint32_t thread, uint64_t time_ns);

  void pass(const Policy& policy);

  void describe(uint32_t pid, proto::WatchedProcess& row);
  void describe(proto::AgentStatus& status);

 private:
  struct Process {
    model::ImageId image = 0;
    uint64_t born_ns = 0;
    Decision decision;
    uint64_t next_try_ns = 0;
    unsigned overruns_in_a_row = 0;
    bool code_changed = false;
    bool must_restart = false;
    bool searched = false;  // for our sampler, since its code last changed
    bool searched_injected = false;
    bool maps_sampler = false;
    bool sampler_would_serve = false;  // as of when it last had probes

    // Of what has been injected into it, which `alloctrace attach` and `detach` change unasked.
    std::vector<RuntimeAddress> injected_headers;
    engine::InjectedVersion injected_version;
    unsigned vain_searches = 0;

    // While it has probes:
    engine::BatchAttachmentRef attachment;
    bool by_sampler = false;
    uint64_t probed_ns = 0;
    uint64_t anchor_exited_ns = 0;
    uint32_t allowance = 0;
    uint64_t lost_events = 0;  // before the probes were attached
    uint64_t hits = 0;         // at the last account
    double overhead = 0;

    // Whoever turned a sampler on has chosen to pay for it, so its budget only stops a runaway.
    double budget() const { return decision.budget * (by_sampler ? 10 : 1); }
  };

  struct Candidate {
    uint32_t pid = 0;
    model::ImageId image = 0;
    engine::ProbeSelection selection;
  };

  enum class Retry { kAtOnce, kLater, kWithBackOff };

  Governor(engine::Engine& engine, engine::MeasureHitNs measure_hit_ns)
      : engine_(engine), measure_hit_ns_(std::move(measure_hit_ns)) {}

  // governor.cc: the budget.
  void on_alarm(const event_header& alarm);
  bool detach(uint32_t pid, model::ImageId image, const std::string& reason, Retry retry,
              uint64_t since_ns = 0);
  void set_reason(model::ImageId image, const std::string& reason, uint64_t time_ns);
  uint32_t allowance_for(double budget) const;
  void calibrate(uint64_t now_ns);
  bool account_is_due(uint64_t now_ns, double host_budget);
  void account(uint64_t now_ns, double host_budget);

  // governor_admission.cc: who gets probes.
  void review();
  void keep_those_that_map(std::string_view file_name, std::vector<uint32_t>& pids);
  void look_for_samplers();
  void look_for_injected_code();
  engine::ProbeSelection select(uint32_t pid);
  std::vector<Candidate> choose(uint64_t now_ns, const Policy& policy);
  engine::BatchAttachmentRef admit(const Candidate& candidate);
  void attach(const std::vector<Candidate>& candidates);

  engine::Engine& engine_;
  std::atomic<uint64_t> hit_ns_ = 0;
  std::atomic<uint64_t> retry_after_ns_ = 0;

  // The agent's thread alone:
  engine::MeasureHitNs measure_hit_ns_;
  bool holds_are_reliable_ = false;
  uint64_t next_calibration_ns_ = 0;
  struct {
    uint64_t time_ns = 0;
    uint64_t hit_ns = 0;
    uint64_t budgeted_hits = 0;
    uint64_t lost_events = 0;
  } accounted_;  // as things stood at the last account
  uint64_t next_batch_ns_ = 0;

  std::mutex mutex_;
  std::map<uint32_t, Process> processes_;
  size_t probed_ = 0;
  double overhead_ = 0;
  uint64_t overruns_ = 0;
  uint64_t slowest_detach_ns_ = 0;

  engine::Subscription alarms_;
};

}  // namespace alloctrace::daemon

// The agent's life and its periodic tasks. agent_queries.cc answers questions.
#include "daemon/agent/agent.h"

#include <malloc.h>

#include <algorithm>
#include <random>

#include "base/clock.h"
#include "engine/probes/probe_cost_calibrator.h"
#include "engine/process_facts.h"
#include "engine/trace_config_merger.h"

namespace alloctrace::daemon {
namespace {

using std::chrono::nanoseconds;
using namespace std::chrono_literals;

constexpr size_t kMaxWaitingDeaths = 256;
constexpr size_t kResultsAtOnce = 64;  // each delivery wakes two threads

uint64_t in_ns(nanoseconds duration) { return static_cast<uint64_t>(duration.count()); }

nanoseconds task_period(const Policy& policy) {
  return std::clamp<nanoseconds>(std::min(policy.probe_after, policy.retry_after) / 2, 50ms, 1s);
}

model::ProfileOptions continuous_options(const Policy& policy, uint64_t start_ns) {
  return {.start_ns = start_ns,
          .recycles_stacks = true,
          .describes_blocks = false,
          .limits = {.stacks = policy.max_stacks,
                     .rows = ~size_t{0},
                     // A process's growth between two checks of the cap must be bounded too.
                     .entries = std::max<size_t>(policy.memory_cap_bytes / 32, 1 << 16),
                     .timeline = {.spans = 64, .bands = 8, .first_width_ns = 50'000'000}}};
}

}  // namespace

Agent::Agent(engine::Engine& engine, const Scope& scope)
    : engine_(engine),
      pipeline_(engine.pipeline()),
      start_ns_(monotonic_ns()),
      start_unix_ns_(unix_ns()),
      discovery_(engine, scope),
      attacher_(engine),
      deaths_("deaths", kMaxWaitingDeaths) {}

Result<std::unique_ptr<Agent>> Agent::start(engine::Engine& engine, const Scope& scope,
                                            const Policy& policy) {
  std::unique_ptr<Agent> agent(new Agent(engine, scope));
  agent->set_policy(policy);
  auto events = engine.pipeline().request_events(engine::Pace::kBackground);
  if (!events) return fail(events.error());
  agent->events_ = std::move(*events);
  if (const Status opened = agent->discovery_.open(); !opened) return fail(opened.error());
  auto governor = Governor::start(engine, policy, engine::probe_cost_calibrator(engine));
  if (!governor) return fail(governor.error());
  agent->governor_ = std::move(*governor);
  engine.pipeline().call([&](engine::Ingest& ingest) { ingest.set_listener(agent.get()); });
  agent->discover_processes();
  agent->apply_rules(policy, monotonic_ns());
  agent->thread_ = start_quiet_thread("agent", [self = agent.get()] { self->serve(); });
  return agent;
}

Agent::~Agent() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
  pipeline_.call([](engine::Ingest& ingest) {
    ingest.set_listener(nullptr);
    for (const auto& [pid, image] : ProcessDiscovery::Images(ingest.model().running().begin(),
                                                             ingest.model().running().end())) {
      ingest.model().remove_from_scope(image);
      ingest.drop_if_unwatched(pid);
    }
  });
  governor_.reset();
}

void Agent::set_policy(const Policy& policy) {
  pipeline_.call([&](engine::Ingest& ingest) {
    ingest.model().set_continuous_options(continuous_options(policy, start_ns_));
  });
  const std::lock_guard lock(mutex_);
  policy_ = policy;
  policy_changed_ = true;
  changed_.notify_all();
}

Policy Agent::policy() {
  const std::lock_guard lock(mutex_);
  return policy_;
}

std::map<uint32_t, Agent::Watched> Agent::watched() {
  const std::lock_guard lock(mutex_);
  return watched_;
}

void Agent::image_started(uint32_t pid, model::ImageId image, uint64_t time_ns) {
  const std::lock_guard lock(mutex_);
  watched_[pid] = {image, time_ns};
}

void Agent::forget(uint32_t pid, model::ImageId image) {
  governor_->forget(pid, image);
  attacher_.forget(image);
  const std::lock_guard lock(mutex_);
  const auto found = watched_.find(pid);
  if (found == watched_.end() || found->second.image != image) return;
  watched_.erase(found);
  engine_.configs().forget_agent(pid);
}

void Agent::discover_processes() {
  const ProcessDiscovery::Images departed =
      discovery_.discover([this](uint32_t pid, model::ImageId image, uint64_t born_ns) {
        image_started(pid, image, born_ns);
      });
  for (const auto& [pid, image] : departed) forget(pid, image);
}

void Agent::restart_profile(uint32_t pid, model::ImageId image) {
  auto initial = engine::read_initial_state(pid);
  const auto counted = engine_.source().find_process(static_cast<pid_t>(pid));
  if (!initial || !counted) return;
  initial->counters = {counted->counters.lost_events, counted->counters.abandoned_calls};
  pipeline_.call([&](engine::Ingest& ingest) {
    model::Model& model = ingest.model();
    if (model.image_of(pid) != image || !model.is_in_scope(image)) return;
    model::ContinuousProfile* before = model.continuous_profile(image);
    const std::string reason =
        before != nullptr ? before->member().facts.heap_window().reason() : "";
    model.add_to_scope(image, monotonic_ns(), *initial);
    model.continuous_profile(image)->close_heap(
        0, reason.empty() ? "its probes are being reattached" : reason);
  });
  governor_->restart(pid);
}

std::optional<Agent::RuleResult> Agent::apply_rule(const Policy& policy, uint32_t pid,
                                                   const Watched& process) {
  auto facts = engine::read_facts(pid);
  if (!facts || facts->executable().empty()) return std::nullopt;
  const Decision decision = decide(policy, *facts);
  const bool ignored = decision.treatment == Treatment::kIgnore;
  const auto traced = engine_.source().find_process(static_cast<pid_t>(pid));
  if (!traced || traced->image != process.image) return std::nullopt;
  // A child of an ignored process begins ignored.
  const bool was_ignored = process.decision ? process.decision->treatment == Treatment::kIgnore
                                            : traced->settings.ignored != 0;
  if (ignored != was_ignored || (ignored && !process.decision))
    engine_.configs().set(pid, {.ignored = ignored});
  if (was_ignored && !ignored) restart_profile(pid, process.image);

  const std::lock_guard lock(mutex_);
  const auto found = watched_.find(pid);
  if (found == watched_.end() || found->second.image != process.image) return std::nullopt;
  found->second.decision = decision;
  governor_->add_process(pid, process.image, process.born_ns, decision);
  return RuleResult{process.image, ignored, *std::move(facts)};
}

// A process may change its user or its cgroup, most likely as it starts.
void Agent::apply_rules(const Policy& policy, uint64_t now_ns) {
  std::vector<std::pair<uint32_t, Watched>> due;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [pid, process] : watched_) {
      if (process.next_rules_ns > now_ns) continue;
      const uint64_t age_ns = now_ns - std::min(now_ns, process.born_ns);
      process.next_rules_ns = now_ns + std::clamp(32 * age_ns, in_ns(2s), in_ns(10min));
      due.emplace_back(pid, process);
    }
  }
  std::vector<RuleResult> results;
  for (const auto& [pid, process] : due) {
    if (auto result = apply_rule(policy, pid, process)) results.push_back(*std::move(result));
    if (results.empty() || (results.size() < kResultsAtOnce && pid != due.back().first)) continue;
    pipeline_.post([made = std::exchange(results, {})](engine::Ingest& ingest) {
      for (const RuleResult& result : made) {
        if (result.ignored) ingest.model().end_continuous_profile(result.image);
        if (model::ContinuousProfile* continuous = ingest.model().continuous_profile(result.image))
          engine::refresh_facts(result.facts, continuous->member().facts);
      }
    });
  }
}

// Most processes end young, and are not worth a stop.
void Agent::attach_samplers(const Policy& policy, uint64_t now_ns) {
  std::vector<SamplerAttacher::Candidate> candidates;
  std::unique_lock lock(mutex_);
  for (const auto& [pid, process] : watched_) {
    if (process.decision && process.decision->attach != Attach::kNever &&
        process.decision->treatment == Treatment::kAuto &&
        process.born_ns + in_ns(policy.probe_after) <= now_ns) {
      candidates.push_back({pid, process.image, *process.decision, policy.growth_bytes});
    }
  }
  lock.unlock();
  attacher_.consider(std::move(candidates));
}

void Agent::keep_under_cap(const Policy& policy, uint64_t now_ns) {
  const uint64_t event_bytes = engine_.source().activity().event_bytes;
  if (!memory_cap_.may_be_passed(policy.memory_cap_bytes, event_bytes, now_ns)) return;
  const auto evicted = pipeline_.call([&](engine::Ingest& ingest) {
    return memory_cap_.enforce(ingest.model(), policy.memory_cap_bytes, event_bytes, now_ns);
  });
  for (const auto& [pid, image] : evicted) restart_profile(pid, image);
  evictions_ += evicted.size();
}

void Agent::serve() {
  std::minstd_rand random(static_cast<uint32_t>(start_ns_));
  uint64_t next_tasks_ns = 0;
  uint64_t next_growth_ns = 0;
  uint64_t next_cap_ns = 0;
  uint64_t next_tidying_ns = 0;
  for (;;) {
    std::unique_lock lock(mutex_);
    const uint64_t next_ns = std::min(next_tasks_ns, next_growth_ns);
    changed_.wait_for(lock, nanoseconds(next_ns - std::min(next_ns, monotonic_ns())),
                      [this] { return stopping_ || policy_changed_; });
    if (stopping_) return;
    if (std::exchange(policy_changed_, false)) {
      next_tasks_ns = next_growth_ns = next_cap_ns = 0;
      for (auto& [pid, process] : watched_) process.next_rules_ns = 0;
    }
    const Policy policy = policy_;
    lock.unlock();

    const uint64_t now_ns = monotonic_ns();
    const auto is_due = [now_ns](uint64_t& due_ns, uint64_t period_ns) {
      if (now_ns < due_ns) return false;
      due_ns = now_ns + period_ns;
      return true;
    };
    const uint64_t growth_period_ns =
        in_ns(policy.growth_window) / model::GrowthDetector::kPointsPerWindow;
    if (is_due(next_growth_ns,
               growth_period_ns / 2 + growth_period_ns * (random() % 1024) / 1024)) {
      pipeline_.call([&](engine::Ingest& ingest) {
        for (const auto& [pid, image] : ingest.model().running()) {
          if (model::ContinuousProfile* continuous = ingest.model().continuous_profile(image))
            continuous->sample_growth(now_ns, policy.growth_bytes);
        }
      });
    }
    if (!is_due(next_tasks_ns, in_ns(task_period(policy)))) continue;
    if (discovery_.is_due(now_ns)) discover_processes();
    apply_rules(policy, now_ns);
    attach_samplers(policy, now_ns);
    governor_->pass(policy);
    if (is_due(next_cap_ns, 2 * in_ns(task_period(policy)))) keep_under_cap(policy, now_ns);
    if (is_due(next_tidying_ns, in_ns(10s))) {
      engine_.release_idle_memory();
      malloc_trim(0);
    }
  }
}

}  // namespace alloctrace::daemon

#include "daemon/agent/governor.h"

#include <algorithm>

#include "base/clock.h"
#include "base/units.h"
#include "engine/trace_config_merger.h"

namespace alloctrace::daemon {
namespace {

constexpr uint64_t kSecondNs = 1'000'000'000;
constexpr uint64_t kCalibrationPeriodNs = 60 * kSecondNs;
constexpr uint64_t kUncalibratedHitNs = 5000;  // more than any that has been measured
constexpr unsigned kMaxDoublings = 7;
constexpr size_t kAccountsPerSecond = 16;
constexpr size_t kLongestAccountSeconds = 10;

std::string as_percent(double share) { return fmt::format("{:.3g}%", share * 100); }

}  // namespace

Result<std::unique_ptr<Governor>> Governor::start(engine::Engine& engine, const Policy& policy,
                                                  engine::MeasureHitNs measure_hit_ns) {
  std::unique_ptr<Governor> governor(new Governor(engine, std::move(measure_hit_ns)));
  governor->holds_are_reliable_ = engine.source().describe().holds_are_reliable;
  governor->pass(policy);
  auto alarms = engine.source().on_alarm(std::bind_front(&Governor::on_alarm, governor.get()));
  if (!alarms) return fail(alarms.error());
  governor->alarms_ = std::move(*alarms);
  return governor;
}

// The probe manager calls back for as long as an attachment is open.
Governor::~Governor() {
  alarms_.reset();
  std::unique_lock lock(mutex_);
  const std::map<uint32_t, Process> processes = std::exchange(processes_, {});
  lock.unlock();
  for (const auto& [pid, process] : processes) {
    if (process.attachment) engine_.probes().detach(process.attachment);
  }
  engine_.probes().await_idle();
}

void Governor::add_process(uint32_t pid, model::ImageId image, uint64_t born_ns,
                           const Decision& decision) {
  const std::lock_guard lock(mutex_);
  Process& governed = processes_[pid];
  if (governed.image == image && governed.decision == decision) return;
  if (governed.image != image) governed = {.image = image, .born_ns = born_ns};
  governed.decision = decision;
  governed.must_restart = governed.attachment != nullptr;
  governed.next_try_ns = 0;
  governed.overruns_in_a_row = 0;
  if (governed.attachment || decision.treatment == Treatment::kIgnore) return;
  set_reason(image,
             decision.treatment == Treatment::kAuto ? "too young for probes"
             : decision.rule == 0                   ? "probes are off in the config"
                                  : fmt::format("probes are off by rule {}", decision.rule),
             0);
}

// After an exec the old image's probes are in the new one, and nobody counts their cost.
void Governor::forget(uint32_t pid, model::ImageId image) {
  std::unique_lock lock(mutex_);
  const auto found = processes_.find(pid);
  if (found == processes_.end() || found->second.image != image) return;
  engine::BatchAttachmentRef attachment = std::move(found->second.attachment);
  processes_.erase(found);
  if (!attachment) return;
  --probed_;
  lock.unlock();
  engine_.probes().detach(std::move(attachment));
}

void Governor::restart(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  if (const auto found = processes_.find(pid); found != processes_.end()) {
    found->second.must_restart = found->second.attachment != nullptr;
  }
}

void Governor::code_changed(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  if (const auto found = processes_.find(pid); found != processes_.end())
    found->second.code_changed = true;
}

void Governor::thread_exited(uint32_t pid, uint32_t thread, uint64_t time_ns) {
  const std::lock_guard lock(mutex_);
  const auto found = processes_.find(pid);
  if (found != processes_.end() && found->second.attachment &&
      found->second.attachment->anchor == static_cast<pid_t>(thread)) {
    found->second.anchor_exited_ns = time_ns;
  }
}

void Governor::set_reason(model::ImageId image, const std::string& reason, uint64_t time_ns) {
  engine_.pipeline().post([image, reason, time_ns](engine::Ingest& ingest) {
    if (model::ContinuousProfile* continuous = ingest.model().continuous_profile(image))
      continuous->close_heap(time_ns, reason);
  });
}

uint32_t Governor::allowance_for(double budget) const {
  const uint64_t hit_ns = hit_ns_ != 0 ? hit_ns_.load() : kUncalibratedHitNs;
  return static_cast<uint32_t>(
      std::clamp(budget * kSecondNs / static_cast<double>(hit_ns), 1.0, 4e9));
}

void Governor::on_alarm(const event_header& alarm) {
  engine_.configs().report_over_budget(alarm.pid);
  std::unique_lock lock(mutex_);
  const auto found = processes_.find(alarm.pid);
  if (found == processes_.end()) return;
  const std::string reason = fmt::format(
      fmt::runtime(found->second.by_sampler
                       ? "its sampler costs more than its budget of {}; give it a longer interval"
                       : "probes cost more than its budget of {}"),
      as_percent(found->second.budget()));
  lock.unlock();
  if (!detach(alarm.pid, alarm.image, reason, Retry::kWithBackOff)) return;
  lock.lock();
  slowest_detach_ns_ = std::max<uint64_t>(slowest_detach_ns_, monotonic_ns() - alarm.time_ns);
}

// Frees have gone unseen from `since_ns`, or will from now. Returns whether it had probes.
bool Governor::detach(uint32_t pid, model::ImageId image, const std::string& reason, Retry retry,
                      uint64_t since_ns) {
  const uint64_t now_ns = monotonic_ns();
  std::unique_lock lock(mutex_);
  const auto found = processes_.find(pid);
  if (found == processes_.end() || found->second.image != image || !found->second.attachment)
    return false;
  Process& governed = found->second;
  Process probed = std::exchange(
      governed, {image, governed.born_ns, governed.decision, 0, governed.overruns_in_a_row});
  governed.injected_headers = probed.injected_headers;
  governed.injected_version = probed.injected_version;
  --probed_;
  if (retry == Retry::kLater) governed.next_try_ns = now_ns + retry_after_ns_;
  if (retry == Retry::kWithBackOff) {
    ++overruns_;
    governed.sampler_would_serve = probed.sampler_would_serve;
    // A long quiet spell clears its record.
    const uint64_t last_wait_ns = retry_after_ns_
                                  << std::min(governed.overruns_in_a_row, kMaxDoublings);
    if (now_ns - probed.probed_ns > last_wait_ns) governed.overruns_in_a_row = 0;
    governed.next_try_ns =
        now_ns + (retry_after_ns_ << std::min(governed.overruns_in_a_row++, kMaxDoublings));
  }
  const bool ignored = governed.decision.treatment == Treatment::kIgnore;
  // The heap is marked stale before the first probe goes.
  set_reason(image, reason, since_ns != 0 ? since_ns : now_ns);
  lock.unlock();
  probed.attachment->close();
  engine_.probes().detach(probed.attachment);
  engine_.configs().set(pid, {.ignored = ignored});
  return true;
}

void Governor::calibrate(uint64_t now_ns) {
  if (now_ns < next_calibration_ns_) return;
  next_calibration_ns_ = now_ns + kCalibrationPeriodNs;
  if (const uint64_t hit_ns = measure_hit_ns_()) hit_ns_ = hit_ns;
}

// Reading each process's counters is the most expensive of the agent's periodic tasks. With many
// processes it is put off until all their hits together could have spent one second's budget.
bool Governor::account_is_due(uint64_t now_ns, double host_budget) {
  // Budgets are for a second: over less, a short burst would pass them.
  const uint64_t seconds = (now_ns - accounted_.time_ns + kSecondNs / 10) / kSecondNs;
  if (seconds == 0) return false;
  const uint64_t hits = engine_.source().activity().budgeted_hits - accounted_.budgeted_hits;
  const std::lock_guard lock(mutex_);
  return seconds >= std::min(probed_ / kAccountsPerSecond, kLongestAccountSeconds) ||
         hit_ns_ != accounted_.hit_ns || hits >= allowance_for(host_budget) ||
         engine_.source().activity().lost_events != accounted_.lost_events;
}

// Works out what each process's probes have cost since the last account, and detaches the most
// expensive while the host's budget is passed.
void Governor::account(uint64_t now_ns, double host_budget) {
  const auto elapsed_ns = static_cast<double>(now_ns - accounted_.time_ns);
  accounted_ = {now_ns, hit_ns_, engine_.source().activity().budgeted_hits,
                engine_.source().activity().lost_events};
  const auto hit_ns = static_cast<double>(hit_ns_ != 0 ? hit_ns_.load() : kUncalibratedHitNs);
  std::unique_lock lock(mutex_);
  const bool any_probed = probed_ != 0;
  lock.unlock();
  const auto processes = any_probed ? engine_.source().processes() : std::vector<traced_process>();

  std::vector<std::tuple<double, uint32_t, model::ImageId>> costs;
  double total = 0;
  lock.lock();
  for (const traced_process& process : processes) {
    const auto found = processes_.find(process.pid);
    if (found == processes_.end() || !found->second.attachment ||
        found->second.image != process.image)
      continue;
    Process& governed = found->second;
    // A lost free would stand as a leak for as long as the process lives.
    if (process.counters.lost_events != governed.lost_events) governed.must_restart = true;
    const uint64_t hits = process.hits - std::exchange(governed.hits, process.hits);
    governed.overhead = static_cast<double>(hits) * hit_ns / elapsed_ns;
    if (const uint32_t allowance = allowance_for(governed.budget());
        allowance != governed.allowance) {
      governed.allowance = allowance;
      engine_.configs().set(process.pid, {false, governed.decision.sample_bytes, allowance});
    }
    // While root captures a process, that cost is root's choice.
    if (hits == 0 || process.settings.hit_allowance == 0 || governed.by_sampler) continue;
    costs.emplace_back(governed.overhead, process.pid, process.image);
    total += governed.overhead;
  }
  lock.unlock();

  std::ranges::sort(costs);
  for (; total > host_budget && !costs.empty(); costs.pop_back()) {
    const auto [overhead, pid, image] = costs.back();
    detach(pid, image,
           fmt::format("probes cost more than the host's budget of {}", as_percent(host_budget)),
           Retry::kWithBackOff);
    total -= overhead;
  }
  lock.lock();
  overhead_ = std::max(total, 0.0);
}

void Governor::pass(const Policy& policy) {
  retry_after_ns_ = static_cast<uint64_t>(std::chrono::nanoseconds(policy.retry_after).count());
  calibrate(monotonic_ns());
  engine_.configs().set_default_allowance(allowance_for(policy.budget));
  const uint64_t now_ns = monotonic_ns();
  if (account_is_due(now_ns, policy.host_budget)) account(now_ns, policy.host_budget);
  look_for_injected_code();
  review();
  attach(choose(now_ns, policy));
}

void Governor::describe(uint32_t pid, proto::WatchedProcess& row) {
  const std::lock_guard lock(mutex_);
  const auto found = processes_.find(pid);
  if (found == processes_.end()) return;
  const Process& governed = found->second;
  row.set_overhead(governed.overhead);
  row.set_sampler_advised(!governed.attachment && governed.sampler_would_serve &&
                          governed.decision.treatment == Treatment::kAuto);
}

void Governor::describe(proto::AgentStatus& status) {
  const std::lock_guard lock(mutex_);
  status.set_probed_processes(probed_);
  status.set_probe_hit_ns(hit_ns_);
  status.set_probe_overhead(overhead_);
  status.set_sheds(overruns_);
  status.set_slowest_shed_ns(slowest_detach_ns_);
}

}  // namespace alloctrace::daemon

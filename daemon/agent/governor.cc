// Keeping the books, and taking probes out. governor_attach.cc puts them in.
#include "daemon/agent/governor.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "base/clock.h"
#include "base/task_thread.h"
#include "base/units.h"

namespace alloctrace::daemon {
namespace {

constexpr uint64_t kSecondNs = 1'000'000'000;
constexpr uint64_t kGaugingPeriodNs = 60 * kSecondNs;
constexpr uint64_t kUngaugedHitNs = 5000;  // dearer than any that has been measured
constexpr unsigned kMaxDoublings = 7;
constexpr size_t kAccountsPerSecond = 16;
constexpr size_t kLongestAccountSeconds = 10;

std::string as_percent(double share) { return fmt::format("{:.3g}%", share * 100); }

}  // namespace

Result<std::unique_ptr<Governor>> Governor::start(engine::Pipeline& pipeline,
                                                  const Policy& policy) {
  auto alarms = ebpf::EventRing::open(pipeline.programs->alarm_ring_fd(), ALARM_RING_BYTES);
  if (!alarms) return fail(alarms.error());
  std::unique_ptr<Governor> governor(new Governor(pipeline, std::move(*alarms)));
  governor->stop_.reset(eventfd(0, EFD_CLOEXEC));
  governor->wake_.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!governor->stop_ || !governor->wake_) return fail_errno("cannot start the governor");
  governor->pass(policy);
  governor->alarm_thread_ =
      start_quiet_thread("governor", [self = governor.get()] { self->serve_alarms(); });
  return governor;
}

Governor::~Governor() {
  eventfd_write(stop_.get(), 1);
  if (alarm_thread_.joinable()) alarm_thread_.join();
}

void Governor::enrol(uint32_t pid, model::ImageId image, uint64_t born_ns,
                     const Decision& decision) {
  const std::lock_guard lock(mutex_);
  Subject& subject = subjects_[pid];
  if (subject.image == image && subject.decision == decision) return;
  if (subject.image != image) subject = {.image = image, .born_ns = born_ns};
  subject.decision = decision;
  subject.must_restart = subject.probed;
  subject.next_try_ns = 0;
  subject.sheds_in_a_row = 0;
  if (subject.probed || decision.treatment == Treatment::kIgnore) return;
  tell_reason(image,
              decision.treatment == Treatment::kAuto ? "too young for probes"
              : decision.rule == 0                   ? "probes are off in the config"
                                   : fmt::format("probes are off by rule {}", decision.rule),
              0);
}

// Closing may wait for the kernel, which the caller must not.
void Governor::forget(uint32_t pid, model::ImageId image) {
  const std::lock_guard lock(mutex_);
  const auto found = subjects_.find(pid);
  if (found == subjects_.end() || found->second.image != image) return;
  if (found->second.probed) {
    --probed_;
    ended_.push_back(std::move(found->second));
    eventfd_write(wake_.get(), 1);
  }
  subjects_.erase(found);
}

void Governor::restart(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  if (const auto found = subjects_.find(pid); found != subjects_.end()) {
    found->second.must_restart = found->second.probed;
  }
}

void Governor::code_changed(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  if (const auto found = subjects_.find(pid); found != subjects_.end())
    found->second.code_changed = true;
}

void Governor::thread_exited(uint32_t pid, uint32_t thread, uint64_t time_ns) {
  const std::lock_guard lock(mutex_);
  const auto found = subjects_.find(pid);
  if (found != subjects_.end() && found->second.anchor == static_cast<pid_t>(thread)) {
    found->second.anchor_exited_ns = time_ns;
  }
}

void Governor::tell_reason(model::ImageId image, const std::string& reason, uint64_t time_ns) {
  pipeline_.tell([image, reason, time_ns](engine::Ingest& ingest) {
    if (model::ContinuousProfile* continuous = ingest.model().continuous_profile(image))
      continuous->close_heap(time_ns, reason);
  });
}

uint32_t Governor::allowance_for(double budget) const {
  const uint64_t hit_ns = hit_ns_ != 0 ? hit_ns_.load() : kUngaugedHitNs;
  return static_cast<uint32_t>(
      std::clamp(budget * kSecondNs / static_cast<double>(hit_ns), 1.0, 4e9));
}

void Governor::serve_alarms() {
  std::array<pollfd, 3> fds{{{stop_.get(), POLLIN, 0},
                             {wake_.get(), POLLIN, 0},
                             {pipeline_.programs->alarm_ring_fd(), POLLIN, 0}}};
  while (poll(fds.data(), fds.size(), -1) < 0 || fds[0].revents == 0) {
    ebpf::EventBatch batch = alarms_.drain(ALARM_RING_BYTES).events;
    while (const event_header* alarm = batch.next()) {
      pipeline_.wishes->report_over_budget(alarm->pid);
      std::unique_lock lock(mutex_);
      const auto found = subjects_.find(alarm->pid);
      if (found == subjects_.end()) continue;
      const std::string reason = fmt::format(
          fmt::runtime(
              found->second.by_sampler
                  ? "its sampler costs more than its budget of {}; give it a longer interval"
                  : "probes cost more than its budget of {}"),
          as_percent(found->second.budget()));
      lock.unlock();
      if (!take_out(alarm->pid, alarm->image, reason, Retry::kWithBackOff)) continue;
      lock.lock();
      slowest_shed_ns_ = std::max<uint64_t>(slowest_shed_ns_, monotonic_ns() - alarm->time_ns);
    }

    // After an exec the old image's probes are in the new one, and nobody counts their cost.
    eventfd_t woken = 0;
    eventfd_read(wake_.get(), &woken);
    std::vector<Subject> ended;
    const std::lock_guard lock(mutex_);
    ended.swap(ended_);
  }
}

// Frees have gone unseen from `since_ns`, or will from now. Returns whether it had probes.
bool Governor::take_out(uint32_t pid, model::ImageId image, const std::string& reason, Retry retry,
                        uint64_t since_ns) {
  const uint64_t now_ns = monotonic_ns();
  std::unique_lock lock(mutex_);
  const auto found = subjects_.find(pid);
  if (found == subjects_.end() || found->second.image != image || !found->second.probed)
    return false;
  Subject& subject = found->second;
  Subject probed =
      std::exchange(subject, {image, subject.born_ns, subject.decision, 0, subject.sheds_in_a_row});
  --probed_;
  if (retry == Retry::kWithBackOff) {
    ++sheds_;
    subject.sampler_would_serve = probed.sampler_would_serve;
    // A long quiet spell clears its record.
    const uint64_t last_wait_ns = retry_after_ns_
                                  << std::min(subject.sheds_in_a_row, kMaxDoublings);
    if (now_ns - probed.probed_ns > last_wait_ns) subject.sheds_in_a_row = 0;
    subject.next_try_ns =
        now_ns + (retry_after_ns_ << std::min(subject.sheds_in_a_row++, kMaxDoublings));
  }
  const bool ignored = subject.decision.treatment == Treatment::kIgnore;
  // The ledger is dated before the first probe goes.
  tell_reason(image, reason, since_ns != 0 ? since_ns : now_ns);
  lock.unlock();
  while (!probed.events.empty()) probed.events.pop_back();
  pipeline_.wishes->set(pid, {.ignored = ignored});
  return true;
}

void Governor::gauge_hits(uint64_t now_ns) {
  if (now_ns < next_gauging_ns_) return;
  next_gauging_ns_ = now_ns + kGaugingPeriodNs;
  if (!gauge_) gauge_ = ProbeCostCalibrator::start(pipeline_).value_or(nullptr);
  const auto hit_ns = gauge_ ? gauge_->measure_ns().value_or(0) : 0;
  if (hit_ns == 0) {
    gauge_.reset();
  } else {
    hit_ns_ = hit_ns;
  }
}

// Reading each process's counters is the dearest of the agent's chores. With many processes it is
// put off until all their hits together could have spent one second's budget.
bool Governor::account_is_due(uint64_t now_ns, double host_budget) {
  // Budgets are for a second: over less, a short burst would pass them.
  const uint64_t seconds = (now_ns - accounted_.time_ns + kSecondNs / 10) / kSecondNs;
  if (seconds == 0) return false;
  const uint64_t hits = pipeline_.programs->budgeted_hits() - accounted_.budgeted_hits;
  const std::lock_guard lock(mutex_);
  return seconds >= std::min(probed_ / kAccountsPerSecond, kLongestAccountSeconds) ||
         hit_ns_ != accounted_.hit_ns || hits >= allowance_for(host_budget) ||
         pipeline_.programs->lost_events() != accounted_.lost_events;
}

// Works out what each process's probes have cost since the last account, and sheds the dearest
// while the host's budget is passed.
void Governor::account(uint64_t now_ns, double host_budget) {
  const auto elapsed_ns = static_cast<double>(now_ns - accounted_.time_ns);
  accounted_ = {now_ns, hit_ns_, pipeline_.programs->budgeted_hits(),
                pipeline_.programs->lost_events()};
  const auto hit_ns = static_cast<double>(hit_ns_ != 0 ? hit_ns_.load() : kUngaugedHitNs);
  std::unique_lock lock(mutex_);
  const bool any_probed = probed_ != 0;
  lock.unlock();
  const auto processes =
      any_probed ? pipeline_.programs->processes() : std::vector<traced_process>();

  std::vector<std::tuple<double, uint32_t, model::ImageId>> costs;
  double total = 0;
  lock.lock();
  for (const traced_process& process : processes) {
    const auto found = subjects_.find(process.pid);
    if (found == subjects_.end() || !found->second.probed || found->second.image != process.image)
      continue;
    Subject& subject = found->second;
    // A lost free would stand as a leak for as long as the process lives.
    if (process.counters.lost_events != subject.lost_events) subject.must_restart = true;
    const uint64_t hits = process.hits - std::exchange(subject.hits, process.hits);
    subject.overhead = static_cast<double>(hits) * hit_ns / elapsed_ns;
    if (const uint32_t allowance = allowance_for(subject.budget());
        allowance != subject.allowance) {
      subject.allowance = allowance;
      pipeline_.wishes->set(process.pid, {false, subject.decision.sample_bytes, allowance});
    }
    // While root captures a process, that cost is root's choice.
    if (hits == 0 || process.settings.hit_allowance == 0 || subject.by_sampler) continue;
    costs.emplace_back(subject.overhead, process.pid, process.image);
    total += subject.overhead;
  }
  lock.unlock();

  std::ranges::sort(costs);
  for (; total > host_budget && !costs.empty(); costs.pop_back()) {
    const auto [overhead, pid, image] = costs.back();
    take_out(pid, image,
             fmt::format("probes cost more than the host's budget of {}", as_percent(host_budget)),
             Retry::kWithBackOff);
    total -= overhead;
  }
  lock.lock();
  overhead_ = std::max(total, 0.0);
}

void Governor::pass(const Policy& policy) {
  retry_after_ns_ = static_cast<uint64_t>(std::chrono::nanoseconds(policy.retry_after).count());
  gauge_hits(monotonic_ns());
  pipeline_.wishes->set_default_allowance(allowance_for(policy.budget));
  const uint64_t now_ns = monotonic_ns();
  if (account_is_due(now_ns, policy.host_budget)) account(now_ns, policy.host_budget);
  review();
  put_in(choose(now_ns, policy));
  std::erase_if(sets_, [](const auto& set) { return set.use_count() == 1; });
}

void Governor::describe(uint32_t pid, proto::WatchedProcess& row) {
  const std::lock_guard lock(mutex_);
  const auto found = subjects_.find(pid);
  if (found == subjects_.end()) return;
  const Subject& subject = found->second;
  row.set_overhead(subject.overhead);
  row.set_sampler_advised(!subject.probed && subject.sampler_would_serve &&
                          subject.decision.treatment == Treatment::kAuto);
}

void Governor::describe(proto::AgentStatus& status) {
  const std::lock_guard lock(mutex_);
  status.set_probed_processes(probed_);
  status.set_probe_hit_ns(hit_ns_);
  status.set_probe_overhead(overhead_);
  status.set_sheds(sheds_);
  status.set_slowest_shed_ns(slowest_shed_ns_);
}

}  // namespace alloctrace::daemon

#include "daemon/metrics/scraper.h"

#include <algorithm>
#include <chrono>

#include "base/clock.h"

namespace alloctrace::daemon {
namespace {

constexpr size_t kMaxBodiesShared = 8;

MetricsSnapshot without_stacks(MetricsSnapshot& snapshot) {
  MetricsSnapshot copy{.unix_ns = snapshot.unix_ns,
                       .ignored_processes = snapshot.ignored_processes};
  copy.processes.reserve(snapshot.processes.size());
  for (ProcessMetrics& process : snapshot.processes) {
    auto stacks = std::exchange(process.stacks, {});
    copy.processes.push_back(process);
    process.stacks = std::move(stacks);
  }
  return copy;
}

}  // namespace

Scrape::Body Scrape::shared_body(const std::string& key, const std::function<Body()>& make) const {
  const std::lock_guard lock(mutex_);
  if (const auto made = bodies_.find(key); made != bodies_.end()) return made->second;
  Body body = make();
  if (bodies_.size() < kMaxBodiesShared) bodies_.emplace(key, body);
  return body;
}

void Scraper::configure(const MetricsSettings& settings, uint64_t least_growth_bytes) {
  const std::lock_guard lock(mutex_);
  settings_ = settings;
  least_growth_bytes_ = least_growth_bytes;
  latest_.reset();
}

Result<ScrapeRef> Scraper::take(Stacks stacks, uint64_t max_age_ns) {
  const uint64_t asked_ns = monotonic_ns();
  std::unique_lock lock(mutex_);
  if (stacks == Stacks::kUnlessBusy && settings_.sites_per_service == 0) stacks = Stacks::kNo;
  for (;;) {
    const bool busy =
        naming_.valid() && naming_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
    const bool with_stacks = stacks == Stacks::kYes || (stacks == Stacks::kUnlessBusy && !busy);
    if (latest_ && latest_->taken_ns + max_age_ns >= asked_ns &&
        (!with_stacks || latest_->stacks.valid())) {
      return latest_;
    }
    if (!with_stacks || !busy) return read(with_stacks);
    const auto naming = naming_;
    lock.unlock();
    naming.wait();
    lock.lock();
  }
}

void Scraper::expect_delta(uint64_t length_ns) {
  const std::lock_guard lock(mutex_);
  idle_.cover_delta(monotonic_ns(), length_ns);
}

DaemonFigures Scraper::read_daemon_figures() {
  DaemonFigures own{agent_.status(), engine_.status(), dumps_.written,
                    dumps_.skipped,  dumps_.errors,    own_.snapshots + 1};
  // Both sum running and ended processes, and can miss one that is just ending.
  own.engine.lost_events = std::max(own.engine.lost_events, own_.engine.lost_events);
  own.agent.set_cpu_ns(std::max(own.agent.cpu_ns(), own_.agent.cpu_ns()));
  return own_ = own;
}

Result<ScrapeRef> Scraper::read(bool with_stacks) {
  const auto scrape = std::make_shared<Scrape>();
  scrape->own = read_daemon_figures();  // first, because it charges lost events to their processes
  const uint64_t asked_ns = monotonic_ns();
  const auto wants_frames = [&](uint64_t key) { return cache_.wants(key, asked_ns); };
  auto snapshot = with_stacks ? collector_.read_with_stacks(least_growth_bytes_, wants_frames)
                              : collector_.read_processes(least_growth_bytes_);
  if (!snapshot) return fail(snapshot.error());
  scrape->taken_ns = snapshot->taken_ns;
  scrape->settings = settings_;
  scrape->snapshot = without_stacks(*snapshot);
  scrape->services = services_.update(*snapshot, settings_.max_services, scrape->taken_ns);
  for (const auto& [labels, counts] : snapshot->counted)
    add_counts(counted_for_history_, labels, counts);
  if (with_stacks) {
    snapshot->counted = std::exchange(counted_for_history_, {});
    const auto task = std::make_shared<std::packaged_task<StackFigureSet()>>(
        [this, asked_ns, idle = idle_, taken = *std::move(snapshot)]() mutable {
          return name_and_add(std::move(taken), asked_ns, idle);
        });
    scrape->stacks = naming_ = task->get_future().share();
    naming_thread_.post([task] { (*task)(); });
  }
  return latest_ = scrape;
}

StackFigureSet Scraper::name_and_add(MetricsSnapshot snapshot, uint64_t asked_ns,
                                     const IdlePeriod& idle) {
  cache_.update(snapshot, asked_ns,
                [this](model::Snapshot frames) { return engine_.symbolize(std::move(frames)); });
  snapshot.frames.reset();
  return history_.add(std::move(snapshot), cache_, idle);
}

}  // namespace alloctrace::daemon

#include "daemon/metrics/scraper.h"

#include <algorithm>
#include <chrono>

#include "base/clock.h"

namespace alloctrace::daemon {
namespace {

constexpr size_t kMaxBodiesShared = 8;
constexpr size_t kMaxOwnersPutAside = 4096;

MetricsSnapshot without_stacks(MetricsSnapshot& reading) {
  MetricsSnapshot copy{.unix_ns = reading.unix_ns, .ignored_processes = reading.ignored_processes};
  copy.processes.reserve(reading.processes.size());
  for (ProcessMetrics& process : reading.processes) {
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

OwnFigures Scraper::read_own_figures() {
  OwnFigures own{agent_.status(), engine_.status(), dumps_.written,
                 dumps_.skipped,  dumps_.errors,    own_.readings + 1};
  // Both are sums over the living and the dead, and miss a process that is between the two.
  own.engine.lost_events = std::max(own.engine.lost_events, own_.engine.lost_events);
  own.agent.set_cpu_ns(std::max(own.agent.cpu_ns(), own_.agent.cpu_ns()));
  return own_ = own;
}

void Scraper::put_aside(const std::map<Owner, Counts>& counted) {
  for (const auto& [owner, counts] : counted) {
    const bool has_room =
        counted_for_history_.size() < kMaxOwnersPutAside || counted_for_history_.contains(owner);
    counted_for_history_[has_room ? owner : Owner{kOtherServices}] += counts;
  }
}

Result<ScrapeRef> Scraper::read(bool with_stacks) {
  const auto scrape = std::make_shared<Scrape>();
  scrape->own = read_own_figures();  // first, since it brings the losses into the ledgers
  const uint64_t asked_ns = monotonic_ns();
  MetricsCollector::WantsFrames wants_frames;
  if (with_stacks) wants_frames = [&](uint64_t key) { return book_.wants(key, asked_ns); };
  auto reading = meter_.read(least_growth_bytes_, wants_frames);
  if (!reading) return fail(reading.error());
  scrape->taken_ns = reading->taken_ns;
  scrape->settings = settings_;
  scrape->reading = without_stacks(*reading);
  scrape->services = services_.update(*reading, settings_.max_services, scrape->taken_ns);
  put_aside(reading->counted);
  if (with_stacks) {
    reading->counted = std::exchange(counted_for_history_, {});
    const auto task = std::make_shared<std::packaged_task<StackFigureSet()>>(
        [this, asked_ns, idle = idle_, taken = *std::move(reading)]() mutable {
          return name_and_add(std::move(taken), asked_ns, idle);
        });
    scrape->stacks = naming_ = task->get_future().share();
    naming_thread_.post([task] { (*task)(); });
  }
  return latest_ = scrape;
}

StackFigureSet Scraper::name_and_add(MetricsSnapshot reading, uint64_t asked_ns,
                                     const IdlePeriod& idle) {
  const SymbolizedStackCache::Wanted wanted = book_.turn_to(reading, asked_ns);
  if (!wanted.keys.empty()) book_.enter(wanted, meter_.name(reading, wanted.numbers), asked_ns);
  reading.frames.reset();
  return history_.add(std::move(reading), book_, idle);
}

}  // namespace alloctrace::daemon

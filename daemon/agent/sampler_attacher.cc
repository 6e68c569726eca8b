#include "daemon/agent/sampler_attacher.h"

#include <spdlog/spdlog.h>

#include "engine/injected_copies.h"
#include "engine/pipeline.h"
#include "os/process.h"

namespace alloctrace::daemon {
namespace {

constexpr size_t kMaxWaitingAttachments = 100'000;

}  // namespace

SamplerAttacher::SamplerAttacher(engine::Engine& engine)
    : engine_(engine), thread_("attacher", kMaxWaitingAttachments) {}

void SamplerAttacher::consider(std::vector<Candidate> candidates) {
  std::unique_lock lock(mutex_);
  std::erase_if(candidates, [this](const Candidate& one) { return tried_.contains(one.image); });
  lock.unlock();
  if (candidates.empty()) return;
  engine_.pipeline().call([&](engine::Ingest& ingest) {
    std::erase_if(candidates, [&](const Candidate& one) {
      model::ContinuousProfile* profile = ingest.model().continuous_profile(one.image);
      if (profile == nullptr) return true;
      const bool has_heap =
          profile->member().facts.heap_window().state() == proto::HeapWindow::STATE_CURRENT;
      if (has_heap && profile->member().facts.has_sampler()) return true;
      return one.decision.attach == Attach::kRising &&
             (has_heap || !profile->growth(one.growth_bytes).rising);
    });
  });
  lock.lock();
  for (const Candidate& candidate : candidates) {
    if (thread_.post([this, candidate] { attach(candidate); })) tried_[candidate.image];
  }
}

// A child has its parent's sampler, and a user may have chosen another interval.
void SamplerAttacher::attach(const Candidate& candidate) {
  const auto pid = static_cast<pid_t>(candidate.pid);
  const auto status = os::read_status(pid);
  if (!status || pid == getpid() || status->parent_pid == getpid() ||
      engine_.image_of(pid) != candidate.image ||
      std::ranges::any_of(engine::find_injected_copies(pid), &engine::InjectedCopy::has_sampler)) {
    return;
  }
  const auto attached = engine_.injector()->attach_sampler(pid, candidate.decision.sample_bytes);
  if (attached) return spdlog::info("attached the sampler to {} (PID {})", status->name, pid);
  spdlog::info("did not attach the sampler to {} (PID {}): {}", status->name, pid,
               attached.error().message);
  const std::lock_guard lock(mutex_);
  if (tried_.contains(candidate.image)) tried_[candidate.image] = attached.error().message;
}

void SamplerAttacher::forget(model::ImageId image) {
  const std::lock_guard lock(mutex_);
  tried_.erase(image);
}

std::string SamplerAttacher::refusal(model::ImageId image) {
  const std::lock_guard lock(mutex_);
  return tried_.contains(image) ? tried_.at(image) : "";
}

}  // namespace alloctrace::daemon

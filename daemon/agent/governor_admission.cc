// Which processes get the agent's allocator probes, and when those no longer suit.
#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/agent/governor.h"
#include "engine/trace_config_merger.h"
#include "os/process.h"

namespace alloctrace::daemon {
namespace {

constexpr size_t kBatchProcesses = 128;
constexpr size_t kMaxProbedProcesses = 1024;  // each makes every hit of the others more expensive
constexpr double kHostBudgetHeadroom = 0.8;
constexpr uint64_t kIdleShareOfAttaching = 500;  // it takes at most one part in so many of a core
// In a virtual machine, a stall of the host counts as CPU time.
constexpr uint64_t kLongestIdleNs = 60'000'000'000;
constexpr unsigned kMostVainSearches = 8;
constexpr uint64_t kNever = ~uint64_t{0};

}  // namespace

engine::ProbeSelection Governor::select(uint32_t pid) {
  if (!holds_are_reliable_) {
    return {.problem =
                "probes could not be detached in time; let the daemon use real-time priority, as "
                "with LimitRTPRIO=1"};
  }
  return engine_.probes().select(pid, engine_.pipeline().code_of(pid));
}

void Governor::keep_those_that_map(std::string_view file_name, std::vector<uint32_t>& pids) {
  engine_.pipeline().call([&](engine::Ingest& ingest) {
    std::erase_if(pids, [&](uint32_t pid) {
      return std::ranges::none_of(ingest.model().spaces().of(pid).code(), [&](const auto& code) {
        return base_name(code->path) == file_name;
      });
    });
  });
}

// A process with our sampler need not wait to come of age. Parsing every young process's files
// would cost too much, so it is known by the library's name.
void Governor::look_for_samplers() {
  std::vector<uint32_t> pids;
  std::unique_lock lock(mutex_);
  for (auto& [pid, governed] : processes_) {
    if (!governed.attachment && !std::exchange(governed.searched, true)) pids.push_back(pid);
  }
  lock.unlock();
  if (pids.empty()) return;
  keep_those_that_map("liballoctrace.so", pids);
  lock.lock();
  for (const uint32_t pid : pids) {
    if (const auto found = processes_.find(pid); found != processes_.end())
      found->second.maps_sampler = true;
  }
}

// A change there starts the process's heap afresh if it concerns the sampler, and otherwise ends
// any wait for another try.
void Governor::look_for_injected_code() {
  std::vector<uint32_t> fresh;
  std::map<uint32_t, std::vector<RuntimeAddress>> headers;
  std::unique_lock lock(mutex_);
  for (auto& [pid, governed] : processes_) {
    if (!std::exchange(governed.searched_injected, true)) fresh.push_back(pid);
    if (!governed.injected_headers.empty()) headers[pid] = governed.injected_headers;
  }
  lock.unlock();
  if (!fresh.empty()) keep_those_that_map(base_name(INJECTED_PATH), fresh);
  for (const uint32_t pid : fresh) headers[pid].clear();

  for (auto& [pid, addresses] : headers) {
    const auto process = static_cast<pid_t>(pid);
    const bool is_fresh = addresses.empty();
    for (const auto& copy :
         is_fresh ? engine::find_injected_copies(process) : std::vector<engine::InjectedCopy>()) {
      addresses.push_back(copy.header_address);
    }
    const engine::InjectedVersion now = engine::read_injected_version(process, addresses);
    std::unique_lock relock(mutex_);
    const auto found = processes_.find(pid);
    if (found == processes_.end()) continue;
    Process& governed = found->second;
    // Its code is mapped a moment before its header is written.
    if (addresses.empty() && ++governed.vain_searches < kMostVainSearches)
      governed.searched_injected = false;
    governed.injected_headers = addresses;
    const engine::InjectedVersion before = std::exchange(governed.injected_version, now);
    if (now == before) continue;
    if (now.sampler == before.sampler && (governed.attachment || governed.overruns_in_a_row != 0))
      continue;
    if (now.sampler == 0 && governed.attachment) {
      const model::ImageId image = governed.image;
      relock.unlock();
      detach(pid, image, "its sampler was detached", Retry::kLater);
      continue;
    }
    governed.must_restart = governed.attachment != nullptr;
    governed.maps_sampler = now.sampler != 0;
    governed.next_try_ns = 0;
    if (now.sampler != 0) next_batch_ns_ = governed.overruns_in_a_row = 0;
  }
}

// Detaches the probes where they no longer see the whole heap, or are no longer wanted as they
// are.
void Governor::review() {
  std::vector<std::pair<uint32_t, Process>> doubtful;
  std::unique_lock lock(mutex_);
  for (auto& [pid, governed] : processes_) {
    const bool new_code = std::exchange(governed.code_changed, false);
    if (new_code) governed.searched = governed.searched_injected = false;
    if (new_code && governed.next_try_ns == kNever) governed.next_try_ns = 0;
    if (!governed.attachment ||
        !(new_code || governed.must_restart || governed.anchor_exited_ns != 0))
      continue;
    doubtful.emplace_back(pid, governed);
  }
  lock.unlock();
  for (const auto& [pid, governed] : doubtful) {
    if (governed.anchor_exited_ns != 0) {
      // If the whole process is exiting, its figures are to stand as current in its last state.
      if (os::read_executable(static_cast<pid_t>(pid)).empty()) continue;
      detach(pid, governed.image, "the thread that held its probes has exited", Retry::kAtOnce,
             governed.anchor_exited_ns);
    } else if (governed.must_restart) {
      detach(pid, governed.image,
             governed.decision.treatment == Treatment::kAuto ? "its probes are being reattached"
                                                             : "probes are off in the config",
             Retry::kAtOnce);
    } else if (const engine::ProbeSelection now = select(pid);
               !std::ranges::is_permutation(now.probes, governed.attachment->probes)) {
      detach(pid, governed.image,
             now.probes.empty() ? now.problem : "it has loaded another allocator", Retry::kAtOnce);
    }
  }
}

std::vector<Governor::Candidate> Governor::choose(uint64_t now_ns, const Policy& policy) {
  if (now_ns < next_batch_ns_) return {};
  look_for_samplers();
  const auto least_age_ns =
      static_cast<uint64_t>(std::chrono::nanoseconds(policy.probe_after).count());
  std::vector<std::pair<uint32_t, model::ImageId>> due;
  std::unique_lock lock(mutex_);
  const bool over_budget = overhead_ > policy.host_budget * kHostBudgetHeadroom;
  // Each change to one process's probes has the kernel visit all that map the file.
  const size_t most_probed =
      kMaxProbedProcesses * kMaxProbedProcesses / std::max(processes_.size(), kMaxProbedProcesses);
  for (auto& [pid, governed] : processes_) {
    if (governed.attachment || governed.decision.treatment != Treatment::kAuto ||
        governed.next_try_ns > now_ns ||
        (governed.born_ns + least_age_ns > now_ns && !governed.maps_sampler)) {
      continue;
    }
    const size_t limit = governed.maps_sampler ? kMaxProbedProcesses : most_probed;
    if ((over_budget && !governed.maps_sampler) || probed_ + due.size() >= limit) {
      governed.next_try_ns = now_ns + retry_after_ns_;
      set_reason(governed.image,
                 over_budget
                     ? "the host's budget for probes is spent"
                     : fmt::format("{} other processes have probes, which is the limit", limit),
                 now_ns);
    } else if (due.size() < kBatchProcesses && !engine_.configs().is_captured(pid)) {
      due.emplace_back(pid, governed.image);
    }
  }
  lock.unlock();

  std::vector<Candidate> candidates;
  candidates.reserve(due.size());
  for (const auto& [pid, image] : due) {
    Candidate candidate{pid, image, select(pid)};
    const std::lock_guard relock(mutex_);
    const auto found = processes_.find(pid);
    if (found == processes_.end()) continue;
    if (candidate.selection.problem_may_pass) {
      found->second.next_try_ns = now_ns + retry_after_ns_;
      set_reason(image, candidate.selection.problem, now_ns);
      continue;
    }
    // One that maps the sampler in vain waits for allocator probes as any other does.
    if (!candidate.selection.by_sampler && std::exchange(found->second.maps_sampler, false))
      continue;
    candidates.push_back(std::move(candidate));
  }
  return candidates;
}

// Records the candidate as probed. Null if it is to have no probes.
engine::BatchAttachmentRef Governor::admit(const Candidate& candidate) {
  const auto& [pid, image, selection] = candidate;
  const auto attachment = std::make_shared<engine::BatchAttachment>(
      pid, selection.probes, [this, pid = pid, image = image](const std::string& reason) {
        detach(pid, image, reason, Retry::kLater);
      });
  const auto counted = engine_.source().find_process(static_cast<pid_t>(pid));
  const std::lock_guard lock(mutex_);
  const auto found = processes_.find(pid);
  if (found == processes_.end() || !counted || counted->image != image) return nullptr;
  Process& governed = found->second;
  const uint32_t sample_bytes = governed.decision.sample_bytes;
  if (selection.probes.empty()) {
    governed.next_try_ns = kNever;
  } else {
    ++probed_;
    governed.attachment = attachment;
    governed.probed_ns = monotonic_ns();
    governed.hits = counted->hits;
    governed.lost_events = counted->counters.lost_events;
    governed.by_sampler = selection.by_sampler;
    governed.sampler_would_serve = selection.sampler_would_serve;
    governed.allowance = allowance_for(governed.budget());
    engine_.configs().set(pid, {false, sample_bytes, governed.allowance});
  }
  engine_.pipeline().post(
      [image = image, allocators = selection.allocators, sample_bytes,
       problem = governed.attachment ? "" : selection.problem](engine::Ingest& ingest) {
        model::ContinuousProfile* profile = ingest.model().continuous_profile(image);
        if (profile == nullptr) return;
        profile->member().facts.mutable_allocators()->Assign(allocators.begin(), allocators.end());
        if (problem.empty()) {
          profile->prepare_heap(monotonic_ns(), sample_bytes);
        } else {
          profile->close_heap(monotonic_ns(), problem);
        }
      });
  return governed.attachment;
}

void Governor::attach(const std::vector<Candidate>& candidates) {
  if (candidates.empty()) return;
  std::vector<engine::BatchAttachmentRef> batch;
  for (const Candidate& candidate : candidates) {
    if (auto attachment = admit(candidate)) batch.push_back(std::move(attachment));
  }
  // The kernel would not apply the filter for a process that still has a finished capture's events.
  engine_.settle();
  const uint64_t cpu_ns = engine_.probes().attach_batch(batch);

  engine_.pipeline().call([&, time_ns = monotonic_ns()](engine::Ingest& ingest) {
    for (const Candidate& candidate : candidates) {
      if (model::ContinuousProfile* profile = ingest.model().continuous_profile(candidate.image))
        profile->open_heap(time_ns);
    }
  });

  // More probed processes make each hit more expensive.
  if (!batch.empty()) next_calibration_ns_ = 0;
  if (candidates.size() < kBatchProcesses)
    next_batch_ns_ = monotonic_ns() + std::min(cpu_ns * kIdleShareOfAttaching, kLongestIdleNs);
}

}  // namespace alloctrace::daemon

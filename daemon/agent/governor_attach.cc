// Choosing processes for the agent's allocator probes, and putting those in.
#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/agent/governor.h"
#include "engine/probes/emulator_detection.h"
#include "os/process.h"

namespace alloctrace::daemon {
namespace {

constexpr size_t kBatchProcesses = 128;
constexpr size_t kMaxProbedProcesses = 1024;  // each makes every hit of the others dearer
constexpr double kHostBudgetHeadroom = 0.8;
constexpr uint64_t kIdleShareOfAttaching = 500;  // it takes at most one part in so many of a core
// In a virtual machine, a stall of the host counts as CPU time.
constexpr uint64_t kLongestIdleNs = 60'000'000'000;
constexpr uint64_t kNever = ~uint64_t{0};

// The main thread, unless it has exited.
pid_t anchor_of(uint32_t pid) { return os::thread_with_memory(static_cast<pid_t>(pid)); }

}  // namespace

void Governor::add_probes(const Plans& plans, engine::ProbeKinds kinds, Candidate& candidate) {
  for (const auto& [code, plan] : plans) {
    const auto set = plan.probes.empty() ? Result<engine::ProbeCatalog::SetRef>()
                                         : pipeline_.probes->set_for(code, kinds);
    if (set && *set) candidate.sets.push_back(*sets_.insert(*set).first);
    for (proto::Allocator allocator : plan.allocators) {
      if (!set) {
        allocator.set_covered(false);
        allocator.set_problem(set.error().message);
      }
      if (!allocator.covered()) candidate.problem = allocator.problem();
      candidate.allocators.push_back(std::move(allocator));
    }
  }
}

Governor::Candidate Governor::examine(uint32_t pid, model::ImageId image) {
  const std::vector<model::CodeRef> all_code = pipeline_.code_of(pid);
  if (std::string problem = engine::emulator_problem(all_code); !problem.empty())
    return {.pid = pid, .image = image, .problem = std::move(problem)};
  Plans calls;
  Plans samplers;
  for (const model::CodeRef& code : all_code) {
    calls.emplace_back(engine::held(code),
                       pipeline_.probes->plan(*engine::held(code), engine::ProbeKinds::kHeap));
    samplers.emplace_back(engine::held(code), pipeline_.probes->plan(*engine::held(code),
                                                                     engine::ProbeKinds::kSampler));
  }
  const auto has = [](proto::Allocator::Kind kind) {
    return [kind](const Plans::value_type& file) {
      return std::ranges::count(file.second.allocators, kind, &proto::Allocator::kind) != 0;
    };
  };
  const bool can_preload =
      std::ranges::none_of(calls, [](const auto& file) { return file.second.in_program; });
  const bool by_own =
      can_preload && std::ranges::any_of(samplers, has(proto::Allocator::KIND_OWN_SAMPLER));
  std::erase_if(samplers, has(by_own ? proto::Allocator::KIND_FOREIGN_SAMPLER
                                     : proto::Allocator::KIND_OWN_SAMPLER));

  Candidate candidate{.pid = pid, .image = image, .problem = "no supported allocator"};
  add_probes(samplers, engine::ProbeKinds::kSampler, candidate);
  candidate.by_sampler = !candidate.sets.empty();
  candidate.sampler_would_serve = can_preload && !candidate.by_sampler &&
                                  std::ranges::any_of(calls, has(proto::Allocator::KIND_GLIBC));
  if (candidate.by_sampler) {
    for (auto& [code, plan] : calls) plan.probes.clear();  // their allocators are still listed
  }
  add_probes(calls, engine::ProbeKinds::kHeap, candidate);
  return candidate;
}

// A process with our sampler need not wait to come of age. Parsing every young process's files
// would cost too much, so it is known by the library's name.
void Governor::look_for_samplers() {
  std::vector<uint32_t> pids;
  std::unique_lock lock(mutex_);
  for (auto& [pid, subject] : subjects_) {
    if (!subject.probed && !std::exchange(subject.searched, true)) pids.push_back(pid);
  }
  lock.unlock();
  if (pids.empty()) return;
  pipeline_.ask([&](engine::Ingest& ingest) {
    std::erase_if(pids, [&](uint32_t pid) {
      return std::ranges::none_of(ingest.model().spaces().of(pid).code(), [](const auto& code) {
        return base_name(code->path) == "liballoctrace.so";
      });
    });
  });
  lock.lock();
  for (const uint32_t pid : pids) {
    if (const auto found = subjects_.find(pid); found != subjects_.end())
      found->second.maps_sampler = true;
  }
}

// Takes the probes out where they no longer see the whole heap, or are no longer wanted as they
// are.
void Governor::review() {
  std::vector<std::pair<uint32_t, Subject>> doubtful;
  std::unique_lock lock(mutex_);
  for (auto& [pid, subject] : subjects_) {
    const bool new_code = std::exchange(subject.code_changed, false);
    if (new_code) subject.searched = false;
    if (new_code && subject.next_try_ns == kNever) subject.next_try_ns = 0;
    if (!subject.probed || !(new_code || subject.must_restart || subject.anchor_exited_ns != 0))
      continue;
    doubtful.emplace_back(pid, Subject{.image = subject.image,
                                       .decision = subject.decision,
                                       .must_restart = subject.must_restart,
                                       .anchor_exited_ns = subject.anchor_exited_ns,
                                       .sets = subject.sets});
  }
  lock.unlock();
  for (const auto& [pid, subject] : doubtful) {
    if (subject.anchor_exited_ns != 0) {
      // If the whole process is exiting, its figures are to stand as current in its last state.
      if (os::read_executable(static_cast<pid_t>(pid)).empty()) continue;
      take_out(pid, subject.image, "the thread that held its probes has exited", Retry::kAtOnce,
               subject.anchor_exited_ns);
    } else if (subject.must_restart) {
      take_out(pid, subject.image,
               subject.decision.treatment == Treatment::kAuto ? "its probes are being put in afresh"
                                                              : "probes are off in the config",
               Retry::kAtOnce);
    } else if (!std::ranges::is_permutation(examine(pid, subject.image).sets, subject.sets)) {
      take_out(pid, subject.image, "it has loaded another allocator", Retry::kAtOnce);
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
      kMaxProbedProcesses * kMaxProbedProcesses / std::max(subjects_.size(), kMaxProbedProcesses);
  for (auto& [pid, subject] : subjects_) {
    if (subject.probed || subject.decision.treatment != Treatment::kAuto ||
        subject.next_try_ns > now_ns ||
        (subject.born_ns + least_age_ns > now_ns && !subject.maps_sampler)) {
      continue;
    }
    const size_t limit = subject.maps_sampler ? kMaxProbedProcesses : most_probed;
    if ((over_budget && !subject.maps_sampler) || probed_ + due.size() >= limit) {
      subject.next_try_ns = now_ns + retry_after_ns_;
      tell_reason(subject.image,
                  over_budget
                      ? "the host's budget for probes is spent"
                      : fmt::format("{} other processes have probes, which is the limit", limit),
                  now_ns);
    } else if (due.size() < kBatchProcesses && !pipeline_.wishes->is_captured(pid)) {
      due.emplace_back(pid, subject.image);
    }
  }
  lock.unlock();

  std::vector<Candidate> candidates;
  candidates.reserve(due.size());
  for (const auto& [pid, image] : due) {
    Candidate candidate = examine(pid, image);
    const auto status = os::read_status(static_cast<pid_t>(pid));
    const std::lock_guard relock(mutex_);
    const auto found = subjects_.find(pid);
    if (found == subjects_.end()) continue;
    // A probe swallows a breakpoint at the same address.
    if (status && status->ptraced) {
      found->second.next_try_ns = now_ns + retry_after_ns_;
      tell_reason(image, "a debugger or another tracer is attached", now_ns);
      continue;
    }
    // One that maps the sampler in vain waits for allocator probes as any other does.
    if (!candidate.by_sampler && std::exchange(found->second.maps_sampler, false)) continue;
    candidates.push_back(std::move(candidate));
  }
  return candidates;
}

// A process may pass its budget between two steps, so each step's events are handed over at once.
void Governor::open_set(const engine::ProbeCatalog::SetRef& set,
                        const std::vector<Candidate>& candidates) {
  for (size_t step = 0; step < set->steps(); ++step) {
    const auto still_wanted = [this](const Candidate& candidate) -> Subject* {
      const auto found = subjects_.find(candidate.pid);
      return found != subjects_.end() && found->second.image == candidate.image &&
                     found->second.probed
                 ? &found->second
                 : nullptr;
    };
    std::vector<const Candidate*> takers;
    std::vector<pid_t> anchors;
    std::unique_lock lock(mutex_);
    for (const Candidate& candidate : candidates) {
      const Subject* subject = still_wanted(candidate);
      if (subject == nullptr || std::ranges::count(candidate.sets, set) == 0) continue;
      takers.push_back(&candidate);
      anchors.push_back(subject->anchor);
    }
    lock.unlock();

    std::vector<UniqueFd> events = set->open_step(step, anchors);
    for (size_t i = 0; i < takers.size(); ++i) {
      if (!events[i]) {
        take_out(takers[i]->pid, takers[i]->image, "the kernel refused its probes",
                 Retry::kWithBackOff);
        continue;
      }
      const std::lock_guard handing_over(mutex_);
      if (Subject* subject = still_wanted(*takers[i]))
        subject->events.push_back(std::move(events[i]));
    }
  }
}

void Governor::put_in(const std::vector<Candidate>& candidates) {
  if (candidates.empty()) return;
  const uint64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
  std::set<engine::ProbeCatalog::SetRef> sets;
  for (const Candidate& candidate : candidates) {
    const pid_t anchor = anchor_of(candidate.pid);
    const auto counted = pipeline_.programs->find_process(static_cast<pid_t>(candidate.pid));
    const std::lock_guard lock(mutex_);
    const auto found = subjects_.find(candidate.pid);
    if (found == subjects_.end() || !counted || counted->image != candidate.image) continue;
    Subject& subject = found->second;
    const uint32_t sample_bytes = subject.decision.sample_bytes;
    if (candidate.sets.empty()) {
      subject.next_try_ns = kNever;
    } else {
      ++probed_;
      subject.probed = true;
      subject.probed_ns = monotonic_ns();
      subject.anchor = anchor;
      subject.sets = candidate.sets;
      subject.hits = counted->hits;
      subject.lost_events = counted->counters.lost_events;
      subject.by_sampler = candidate.by_sampler;
      subject.sampler_would_serve = candidate.sampler_would_serve;
      subject.allowance = allowance_for(subject.budget());
      pipeline_.wishes->set(candidate.pid, {false, sample_bytes, subject.allowance});
      sets.insert(candidate.sets.begin(), candidate.sets.end());
    }
    // The closure must hold no set, or the ingest thread could drop the last reference.
    pipeline_.tell([image = candidate.image, allocators = candidate.allocators, sample_bytes,
                    problem = subject.probed ? "" : candidate.problem](engine::Ingest& ingest) {
      model::ContinuousProfile* continuous = ingest.model().continuous_profile(image);
      if (continuous == nullptr) return;
      continuous->member().facts.mutable_allocators()->Assign(allocators.begin(), allocators.end());
      if (problem.empty()) {
        continuous->prepare_heap(monotonic_ns(), sample_bytes);
      } else {
        continuous->close_heap(monotonic_ns(), problem);
      }
    });
  }
  // The kernel would not apply the filter for a process that still has a finished capture's events.
  pipeline_.settle();
  for (const engine::ProbeCatalog::SetRef& set : sets) open_set(set, candidates);

  pipeline_.ask([&, time_ns = monotonic_ns()](engine::Ingest& ingest) {
    for (const Candidate& candidate : candidates) {
      if (model::ContinuousProfile* continuous = ingest.model().continuous_profile(candidate.image))
        continuous->open_heap(time_ns);
    }
  });

  // More probed processes make each hit dearer.
  if (!sets.empty()) next_gauging_ns_ = 0;
  const uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
  if (candidates.size() < kBatchProcesses)
    next_batch_ns_ = monotonic_ns() + std::min(cpu_ns * kIdleShareOfAttaching, kLongestIdleNs);
}

}  // namespace alloctrace::daemon

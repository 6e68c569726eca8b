#include "engine/capture.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <future>
#include <map>

#include "abi/arch.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "engine/deaths/death_context.h"
#include "engine/engine.h"
#include "engine/pagemap_scan.h"
#include "engine/pipeline.h"
#include "engine/probes/probe_cost_calibrator.h"
#include "os/cgroups.h"
#include "os/process.h"
#include "proto/allocator_kind.h"

namespace alloctrace::engine {
namespace {

constexpr std::chrono::milliseconds kFollowingPeriod{50};
constexpr std::chrono::milliseconds kGoverningPeriod{25};
constexpr uint64_t kYoungestImageNs = 30'000'000;

// A mistyped name must not look like a pool that was never used.
void note_missing_pools(const std::vector<Pool>& pools, proto::Recording& recording) {
  for (const Pool& pool : pools) {
    const std::string function = printable(pool.alloc_function);
    const bool found = std::ranges::any_of(recording.processes(), [&](const auto& process) {
      return std::ranges::count(process.allocators(), function, &proto::Allocator::function) != 0;
    });
    if (found || recording.processes().empty()) continue;
    proto::Allocator& missing = *recording.mutable_processes(0)->add_allocators();
    missing = proto::make_allocator(proto::Allocator::KIND_POOL);
    missing.set_function(function);
    missing.set_problem(fmt::format(
        "no mapped file defines the function {} (C++ names are given mangled)", function));
  }
}

// Hooks reach a new child or program only once it has been noticed.
void note_missed_images(proto::Recording& recording) {
  for (proto::Process& process : *recording.mutable_processes()) {
    if (!process.allocators().empty() || !process.probes_reason().empty() || process.has_cost())
      continue;
    proto::Allocator& missed = *process.add_allocators();
    missed = proto::make_allocator(proto::Allocator::KIND_OTHER_MALLOC);
    missed.set_problem("it ran too briefly for hooks to go in");
  }
}

}  // namespace

Capture::Capture(Engine& engine, std::mutex& control, CaptureOptions options)
    : engine_(engine),
      pipeline_(engine.pipeline()),
      control_(control),
      options_(std::move(options)),
      alarm_(eventfd(0, EFD_CLOEXEC)),
      ended_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

Result<std::unique_ptr<Capture>> Capture::start(Engine& engine, std::mutex& control,
                                                const CaptureOptions& options) {
  if (options.sample_bytes > kMaxSampleBytes) {
    return fail(ErrorKind::kInvalid, "the sampling interval is limited to {}",
                format_bytes(kMaxSampleBytes));
  }
  std::unique_ptr<Capture> capture(new Capture(engine, control, options));
  if (const Status begun = capture->begin(); !begun) return fail(begun.error());
  if (options.launches_command) return capture;
  Capture* self = capture.get();
  self->repeat("followers", kFollowingPeriod, [self] { self->follow_processes(); });
  // It waits for nothing, since ingest may be far behind just when a process is being slowed.
  self->repeat("slowdown", kGoverningPeriod, [self] {
    for (const Target& target : self->targets()) {
      if (!target->govern(self->probe_hit_ns_)) self->raise_alarm(true);
    }
  });
  return capture;
}

// Holds need the events for as long as there are probes. Detaching the kernel's hooks is slow, so
// finish() does not wait for it.
Capture::~Capture() {
  stop_threads();
  close();
  engine_.probes().await_idle();
}

std::vector<pid_t> Capture::first_pids() const {
  std::vector<pid_t> pids{options_.pid};
  std::set<pid_t> listed{options_.pid, getpid()};
  const auto add = [&](const std::vector<pid_t>& more) {
    std::ranges::copy_if(more, std::back_inserter(pids),
                         [&](pid_t pid) { return listed.insert(pid).second; });
  };
  add(options_.more_pids);
  for (size_t i = 0; options_.follows_children && i < pids.size(); ++i)
    add(os::list_children(pids[i]));
  return pids;
}

Result<Capture::Target> Capture::open_target(pid_t pid, CaptureTarget::Followed followed) {
  return CaptureTarget::open(engine_, options_, pid, followed, [this] { raise_alarm(true); });
}

// It is an error only if no process at all can be captured.
Status Capture::begin() {
  const std::lock_guard lock(control_);
  const std::vector<pid_t> pids = first_pids();
  if (pids.size() > kMaxCapturedProcesses) {
    return fail(ErrorKind::kLimit, "that is {} processes, and a capture takes at most {}",
                pids.size(), kMaxCapturedProcesses);
  }
  if (const auto alive = os::open_process(pids[0]); !alive && pids.size() == 1)
    return fail(alive.error());
  auto events = pipeline_.request_events(Pace::kForeground);
  if (!events) return fail(events.error());
  events_ = std::move(*events);

  std::vector<Target> opened;
  Status first_failure;
  for (const pid_t pid : pids) {
    auto target = open_target(pid, CaptureTarget::Followed::kNotYet);
    if (first_failure && !target) first_failure = fail(target.error());
    if (!target) continue;
    if (const std::optional<Error>& refusal = (*target)->refusal(); first_failure && refusal)
      first_failure = fail(refusal->kind, "cannot capture process {}: {}", pid, refusal->message);
    opened.push_back(std::move(*target));
  }
  {
    const std::lock_guard targets_lock(targets_mutex_);
    targets_ = opened;
  }
  if (std::ranges::all_of(opened, [](auto& target) { return target->refusal().has_value(); }))
    return first_failure;
  name_ = opened.front()->name();
  if (Status added = add_targets(opened); !added) return added;
  if (std::ranges::all_of(opened, &CaptureTarget::has_ended)) {
    return fail(ErrorKind::kNotFound, "process {} ({}) ended before the capture could begin",
                opened.front()->pid(), name_);
  }
  if (!options_.launches_command) {
    for (const Target& target : opened) engine_.await_jvm(static_cast<uint32_t>(target->pid()));
  }
  const bool is_alone = opened.size() == 1 && !options_.follows_children;
  for (const int fd : {alarm_.get(), is_alone ? opened.front()->pidfd() : stop_.get()}) {
    epoll_event interest{.events = EPOLLIN};
    if (epoll_ctl(ended_.get(), EPOLL_CTL_ADD, fd, &interest) != 0)
      return fail_errno("cannot watch process {}", options_.pid);
  }
  return {};
}

// The first call opens the window. It is an error if none of them can join.
Status Capture::add_targets(const std::vector<Target>& opened) {
  std::vector<Target> joined;
  Status outcome;
  model::Profile* profile = pipeline_.call([&](Ingest& ingest) {
    ingest.collect_losses();
    const uint64_t now_ns = monotonic_ns();
    if (profile_ == nullptr) {
      start_unix_ns_ = unix_ns();
      profile_ = &ingest.model().open_profile(
          {.start_ns = now_ns,
           .sample_bytes = static_cast<uint32_t>(options_.sample_bytes),
           .follows_children = options_.launches_command || options_.follows_children,
           .prefers_samplers = options_.sample_bytes != 0,
           .follows_pages = engine_.options().bpf_problem.empty()});
    }
    for (const Target& target : opened) {
      if ((outcome = target->join(ingest, *profile_, now_ns))) joined.push_back(target);
    }
    return profile_;
  });
  if (joined.empty()) return outcome;
  for (const Target& target : joined) {
    if (!options_.launches_command) target->begin(*profile, target->image(), 0);
  }
  return {};
}

std::vector<Capture::Target> Capture::targets() const {
  const std::lock_guard lock(targets_mutex_);
  return targets_;
}

void Capture::raise_alarm(bool is_over_budget) {
  if (is_over_budget) over_budget_ = true;
  eventfd_write(alarm_.get(), 1);
}

void Capture::repeat(const char* name, std::chrono::milliseconds period,
                     std::function<void()> task) {
  threads_.push_back(start_quiet_thread(name, [this, period, task = std::move(task)] {
    for (pollfd stop{stop_.get(), POLLIN, 0};
         poll(&stop, 1, static_cast<int>(period.count())) <= 0;)
      task();
  }));
}

void Capture::stop_threads() {
  eventfd_write(stop_.get(), 1);
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

// A new image is left alone for one period: most are a fork's on its way to an exec, or still in
// the loader.
void Capture::follow_processes() {
  if (!is_calibrated_ && std::ranges::any_of(targets(), &CaptureTarget::has_hit_probes)) {
    is_calibrated_ = true;
    if (const uint64_t hit_ns = probe_cost_calibrator(engine_)()) probe_hit_ns_ = hit_ns;
  }
  std::map<pid_t, Target> by_pid;
  for (const Target& target : targets()) {
    target->look_for_changes();
    if (!target->has_ended()) by_pid[target->pid()] = target;
  }
  struct Running {
    pid_t pid;
    model::ImageId image;
    uint64_t start_ns;
  };
  std::vector<Running> running;
  model::Profile* profile = pipeline_.call([&](Ingest& ingest) {
    for (const model::Profile::Member& member : profile_->members()) {
      const auto image = ingest.model().image_of(member.facts.pid());
      if (member.facts.fate() != proto::Process::FATE_RUNNING || !image) continue;
      running.push_back({static_cast<pid_t>(member.facts.pid()), *image,
                         profile_->options().start_ns + member.tracker.start_ns()});
    }
    return profile_;
  });
  if (by_pid.empty() && running.empty()) return raise_alarm(false);
  std::vector<Target> alive;
  alive.reserve(by_pid.size());
  for (const auto& [pid, target] : by_pid) alive.push_back(target);
  for (const auto& [pid, image, start_ns] : running) {
    Target target = by_pid[pid];
    if ((target && target->image() == image) || monotonic_ns() < start_ns + kYoungestImageNs ||
        (!target && alive.size() >= kMaxCapturedProcesses)) {
      continue;
    }
    const std::lock_guard lock(control_);
    if (target) {
      target->follow_exec();
    } else if ((target = open_target(pid, CaptureTarget::Followed::kAlready).value_or(nullptr))) {
      alive.push_back(target);
    }
    if (target) target->begin(*profile, image, start_ns);
  }
  for (const Target& target : targets()) {
    if (target->has_ended()) target->record_cost();
  }
  // The first target's events may be those of all its descendants.
  std::ranges::copy_if(targets(), std::back_inserter(alive), [&](const Target& target) {
    return target->is_following() && std::ranges::count(alive, target) == 0;
  });
  {
    const std::lock_guard lock(targets_mutex_);
    targets_.swap(alive);
  }
  std::set<pid_t> known;
  for (const Running& process : running) known.insert(process.pid);
  if (options_.follows_children) add_unseen_children(known);
}

// BPF tells of every child but those that were forked while the capture was starting.
void Capture::add_unseen_children(const std::set<pid_t>& known) {
  std::set<pid_t> unseen;
  for (const pid_t parent : known) {
    if (engine_.options().bpf_problem.empty() && child_listings_ >= 2) break;
    std::ranges::copy_if(os::list_children(parent), std::inserter(unseen, unseen.end()),
                         [&](pid_t child) { return !known.contains(child) && child != getpid(); });
  }
  ++child_listings_;
  for (const pid_t child : std::exchange(young_children_, unseen)) {
    if (!unseen.contains(child) || targets().size() >= kMaxCapturedProcesses) continue;
    const std::lock_guard lock(control_);
    const auto target = open_target(child, CaptureTarget::Followed::kNotYet);
    if (!target || !add_targets({*target})) continue;
    const std::lock_guard targets_lock(targets_mutex_);
    targets_.push_back(*target);
  }
}

CaptureProgress Capture::progress() {
  CaptureProgress progress;
  for (const Target& target : targets()) {
    const CaptureTarget::Progress its = target->progress();
    if (!target->has_ended()) progress.slowdown = std::max(progress.slowdown, its.slowdown);
    progress.has_begun_sampling |= its.has_begun_sampling;
  }
  return pipeline_.call([&](Ingest& ingest) {
    if (profile_ == nullptr) return progress;
    ingest.collect_losses();
    progress.elapsed_ns = monotonic_ns() - profile_->options().start_ns;
    progress.lost_events = profile_->losses(ingest.model().shared_losses()).events();
    for (const model::Profile::Member& member : profile_->members()) {
      progress.allocations += member.tracker.allocations();
      if (member.facts.fate() == proto::Process::FATE_REPLACED) continue;
      progress.live_bytes += member.tracker.live_bytes();
      progress.mapped_bytes += member.tracker.mapped_bytes();
    }
    return progress;
  });
}

void Capture::catch_up(pid_t stopped_pid) {
  engine_.catch_up(
      static_cast<uint32_t>(stopped_pid), [] { return true; }, std::nullopt);
}

bool Capture::needs_ptrace(pid_t stopped_pid) {
  const auto mappings = os::read_mapped_code(stopped_pid).value_or(std::vector<os::MappedCode>());
  return std::ranges::any_of(mappings, [&](const os::MappedCode& mapping) {
    ModuleCache& modules = engine_.source().modules();
    return engine_.probes().needs_ptrace(
        modules.resolve(static_cast<uint32_t>(stopped_pid), mapping, monotonic_ns()).code);
  });
}

std::vector<LiveBlock> Capture::live_blocks(pid_t stopped_pid) {
  return pipeline_.call([&](Ingest&) {
    std::vector<LiveBlock> blocks;
    if (profile_ == nullptr) return blocks;
    for (const model::Profile::Member& member : profile_->members()) {
      if (member.facts.pid() != static_cast<uint32_t>(stopped_pid)) continue;
      member.tracker.for_each_block([&](model::BlockKey key, uint64_t bytes, model::StackId stack) {
        if (key >> HEAP_ID_SHIFT == 0) blocks.push_back({key, bytes, stack});
      });
    }
    return blocks;
  });
}

std::vector<AddressRange> Capture::jemalloc_memory(pid_t stopped_pid) {
  engine_.settle();
  return pipeline_.call([&](Ingest& ingest) {
    std::vector<AddressRange> all;
    const auto image = ingest.model().image_of(static_cast<uint32_t>(stopped_pid));
    for (const model::Profile::Member* member : ingest.model().members_of(image.value_or(0))) {
      for (const proto::Allocator& allocator : member->facts.allocators()) {
        if (allocator.kind() != proto::Allocator::KIND_JEMALLOC || !allocator.covered()) continue;
        const auto ranges = member->tracker.pages().memory_of_allocator(allocator.path());
        all.insert(all.end(), ranges.begin(), ranges.end());
      }
    }
    return all;
  });
}

void Capture::scan_pagemaps() {
  if (!engine_.options().bpf_problem.empty()) return;
  const auto running = pipeline_.call([this](Ingest& ingest) {
    std::vector<std::pair<uint32_t, model::ImageId>> images;
    if (profile_ == nullptr) return images;
    for (const model::Profile::Member& member : profile_->members()) {
      const auto image = ingest.model().image_of(member.facts.pid());
      if (member.facts.fate() == proto::Process::FATE_RUNNING && image)
        images.emplace_back(member.facts.pid(), *image);
    }
    return images;
  });
  for (const auto& [process, image] : running) {
    auto found = scan_pagemap(process, image);
    if (!found) continue;
    pipeline_.post([caller = model::EventContext{monotonic_ns(), image}, pages = std::move(*found)](
                       Ingest& ingest) { ingest.model().apply_pagemap_scan(caller, pages); });
  }
}

model::Snapshot Capture::snapshot(proto::Recording::Ending ending) {
  // The probes of a capture that is over budget must wait neither for a scan nor for ingest.
  if (over_budget_) {
    engine_.probes().await_idle();
  } else {
    for (const Target& target : targets()) target->read_thread_names();
    scan_pagemaps();
    engine_.settle();
  }
  for (const Target& target : targets()) target->record_cost();
  const uint64_t end_ns = monotonic_ns();
  std::promise<void> reached;
  const std::future<void> has_been_reached = reached.get_future();
  auto ordered = pipeline_.call_async([&](Ingest& ingest) {
    reached.set_value();
    ingest.collect_losses();
    if (profile_ == nullptr) return model::Snapshot();
    // A command's window ends with its last process, and not with the work that is left by then.
    const bool is_over = options_.launches_command && !profile_->members().empty() &&
                         std::ranges::none_of(profile_->members(), [](const auto& member) {
                           return member.facts.fate() == proto::Process::FATE_RUNNING;
                         });
    return ingest.model().snapshot(*profile_, is_over ? 0 : end_ns);
  });
  if (ending == proto::Recording::ENDING_OVER_BUDGET) {
    engine_.source().fence();
    for (const Target& target : targets()) target->detach_probes_early();
  }
  // No ring is emptied during the walk through the live blocks, and a full one stops its process.
  if (ending != proto::Recording::ENDING_STILL_RUNNING) {
    has_been_reached.wait();
    for (const Target& target : targets()) target->stop_wanting_every_call();
  }
  model::Snapshot snapshot = ordered.get();

  proto::Recording& recording = snapshot.recording();
  recording.set_origin(options_.launches_command ? proto::Recording::ORIGIN_RUN
                                                 : proto::Recording::ORIGIN_CAPTURE);
  recording.set_start_unix_ns(start_unix_ns_);
  recording.set_ending(ending);
  if (options_.heap_source != HeapSourceChoice::kProbes) note_missed_images(recording);
  note_missing_pools(engine_.options().pools, recording);
  explain_death(engine_.source().deaths(), recording);
  if (!engine_.options().bpf_problem.empty() && !recording.postmortem().detail().empty())
    recording.mutable_postmortem()->set_detail("only BPF can tell whether the OOM killer sent it");
  return snapshot;
}

proto::Recording Capture::read() {
  return engine_.symbolize(snapshot(proto::Recording::ENDING_STILL_RUNNING));
}

proto::Recording Capture::finish(proto::Recording::Ending ending) {
  // The following thread may be waiting for ingest, which the probes' cost must not.
  if (!over_budget_) {
    stop_threads();
    for (const Target& target : targets()) target->look_for_changes();
  }
  model::Snapshot last = snapshot(ending);
  stop_threads();
  std::thread closer = start_quiet_thread("closer", [this] { close(); });
  proto::Recording recording = engine_.symbolize(std::move(last));
  closer.join();
  return recording;
}

void Capture::close() {
  const std::lock_guard lock(control_);
  if (!events_ || std::exchange(closed_, true)) return;
  std::vector<Target> all = targets();
  for (const Target& target : all) target->stop_following();
  pipeline_.call([&](Ingest& ingest) {
    if (profile_ != nullptr) {
      for (const uint32_t left : ingest.model().close_profile(*std::exchange(profile_, nullptr))) {
        ingest.drop_if_unwatched(left);
      }
    }
    for (const Target& target : all) ingest.drop_if_unwatched(static_cast<uint32_t>(target->pid()));
  });
  for (const Target& target : all) target->close();
}

}  // namespace alloctrace::engine

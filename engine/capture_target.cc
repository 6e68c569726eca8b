#include "engine/capture_target.h"

#include <algorithm>

#include "abi/injected.h"
#include "base/clock.h"
#include "base/text.h"
#include "engine/pipeline.h"
#include "engine/process_facts.h"
#include "engine/trace_config_merger.h"
#include "os/thread_identity.h"
#include "proto/allocator_kind.h"

namespace alloctrace::engine {
namespace {

using Member = model::Profile::Member;

// What an ordinary user may have the daemon take in, and how far a burst may go beyond that.
constexpr double kRecordsPerSecond = 2e6;
constexpr double kMostExcessRecords = 2e6;

uint64_t gain(uint64_t before, uint64_t after) { return std::max(after, before) - before; }

}  // namespace

CaptureTarget::CaptureTarget(Engine& engine, const CaptureOptions& options, pid_t pid,
                             UniqueFd pidfd)
    : engine_(engine),
      options_(options),
      pid_(pid),
      pidfd_(std::move(pidfd)),
      meter_(options.max_slowdown) {}

CaptureTarget::~CaptureTarget() { close(); }

void CaptureTarget::close() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<InjectedRecorder> last = std::move(recorder_);
  reading_.reset();
  lock.unlock();
  if (config_ticket_ != 0) engine_.configs().remove(std::exchange(config_ticket_, 0));
}

Result<std::shared_ptr<CaptureTarget>> CaptureTarget::open(Engine& engine,
                                                           const CaptureOptions& options, pid_t pid,
                                                           Followed followed,
                                                           std::function<void()> on_over_budget) {
  if (pid == getpid())
    return fail(ErrorKind::kInvalid, "{} is the tracer itself, which cannot trace its own heap",
                pid);
  auto pidfd = os::open_process(pid);
  if (!pidfd) return fail(pidfd.error());
  std::shared_ptr<CaptureTarget> target(new CaptureTarget(engine, options, pid, std::move(*pidfd)));

  // If the process is traced already, its coarser events must all be in before the window opens;
  // and the agent must not take the new probes' cost for that of its own.
  target->config_ticket_ = engine.configs().add(
      {static_cast<uint32_t>(pid), target->pidfd(), static_cast<uint32_t>(options.sample_bytes),
       options.launches_command || options.follows_children,
       options.launches_command && !options.supervised,
       options.within_budget ? std::move(on_over_budget) : nullptr});
  if (const Status following = target->follow(followed); !following) return fail(following.error());
  if (Status done = target->instrument(); !done) target->refusal_ = std::move(done.error());
  auto initial = read_initial_state(static_cast<uint32_t>(pid));
  if (initial) target->initial_ = std::move(*initial);
  if (!initial && !target->refusal_) target->refusal_ = std::move(initial.error());
  return target;
}

InheritMode CaptureTarget::inherit_mode() const {
  return options_.launches_command || options_.follows_children ? InheritMode::kThreadsAndChildren
                                                                : InheritMode::kThreads;
}

Status CaptureTarget::follow(Followed followed) {
  const auto is_in_agents_scope = [this](Ingest& ingest) {
    const auto image = ingest.model().image_of(static_cast<uint32_t>(pid_));
    return image && ingest.model().is_in_scope(*image);
  };
  if (followed == Followed::kAlready || engine_.pipeline().call(is_in_agents_scope)) return {};
  return engine_.source().follow(pid_, inherit_mode()).map([this](Subscription following) {
    following_ = std::move(following);
  });
}

std::vector<model::CodeRef> CaptureTarget::load_tables() {
  auto code = engine_.pipeline().code_of(static_cast<uint32_t>(pid_));
  // Of the tracer's own libraries, the command and its children are likely to use only libc.
  if (options_.launches_command) {
    std::erase_if(code,
                  [](const auto& file) { return !base_name(file->path).starts_with("libc.so"); });
  }
  for (const model::CodeRef& file : code) engine_.tables().request(module_of(file));
  if (options_.launches_command) return code;
  for (const model::CodeRef& file : code) engine_.tables().await(module_of(file));
  return code;
}

// Empty where hooks are to be tried.
std::string CaptureTarget::why_probes(const std::vector<model::CodeRef>& code) {
  if (engine_.injector() == nullptr) return "this tracer cannot put hooks in";
  if (!engine_.options().pools.empty()) return "a pool can be seen only by probes";
  const auto has_sampler = [this](const model::CodeRef& file) {
    return file->path != INJECTED_PATH &&
           !engine_.probes().catalog().plan(*module_of(file), ProbeKinds::kSampler).probes.empty();
  };
  return options_.heap_source == HeapSourceChoice::kAuto && options_.sample_bytes != 0 &&
                 std::ranges::any_of(code, has_sampler)
             ? "it has a sampler of its own"
             : "";
}

Status CaptureTarget::instrument() {
  const std::vector<model::CodeRef> code = load_tables();
  const EngineOptions& engine = engine_.options();
  const auto pid = static_cast<uint32_t>(pid_);
  const bool wraps = engine.mapping_source == MappingSource::kLibc && !engine.always_on;
  if (options_.heap_source != HeapSourceChoice::kProbes) {
    const bool may_probe =
        options_.heap_source == HeapSourceChoice::kAuto && engine.bpf_problem.empty();
    const std::string reason = why_probes(code);
    auto recorder =
        !reason.empty()
            ? fail(Error{ErrorKind::kUnsupported, reason})
            : engine_.injector()->record(
                  pid_,
                  options_.sample_bytes != 0 ? static_cast<uint32_t>(options_.sample_bytes)
                                             : kFallbackSampleBytes,
                  may_probe ? Injector::WhereProbed::kDecline : Injector::WhereProbed::kDisplace);
    if (recorder) {
      (*recorder)->want_every_call(options_.sample_bytes < (*recorder)->interval());
      engine_.configs().give_up_probes(config_ticket_);
      if (wraps) static_cast<void>(engine_.probes().attach(pid, {.wrappers = true}, code));
      const std::lock_guard lock(mutex_);
      recorder_ = std::move(*recorder);
      return {};
    }
    if (!may_probe || recorder.error().kind == ErrorKind::kInvalid) return fail(recorder.error());
    probes_reason_ = recorder.error().message;
  }
  const bool takes_samplers =
      options_.sample_bytes != 0 && engine.heap_source != HeapSourceChoice::kInProcess;
  return engine_.probes().attach(pid,
                                 {.every_call = !takes_samplers,
                                  .sampler = takes_samplers,
                                  .calls_without_sampler = !options_.sampler_alone,
                                  .wrappers = wraps,
                                  .inherit = inherit_mode()},
                                 code);
}

Status CaptureTarget::join(Ingest& ingest, model::Profile& profile, uint64_t start_ns) {
  const auto pid = static_cast<uint32_t>(pid_);
  model::Model& model = ingest.model();
  if (const auto traced = engine_.source().find_process(pid_); traced && traced->pid != pid) {
    return fail(ErrorKind::kInvalid, "process {} shares the memory of process {}; use that PID",
                pid, traced->pid);
  }
  const auto newest = engine_.configs().start_for_capture(pid);
  if (!newest) return fail(newest.error());
  // The kernel may be an exec ahead of the model, which will then follow it.
  const auto known = model.image_of(pid);
  const std::lock_guard lock(mutex_);
  image_ = known.value_or(*newest);
  if (options_.launches_command) {
    model.watch_successors(profile, image_, pid);
    return {};
  }
  const auto before = engine_.source().find_process(pid_);
  if (known && before && before->image == image_)
    initial_.counters = {before->counters.lost_events, before->counters.abandoned_calls};
  initial_.start_ns = start_ns;
  model.watch(profile, image_, initial_);
  ingest.examine_process(pid, start_ns);
  return {};
}

void CaptureTarget::change_member(std::function<void(Member&)> change) {
  engine_.pipeline().post(
      [profile = profile_, image = image_, change = std::move(change)](Ingest& ingest) {
        ingest.model().change_member(profile, image, change);
      });
}

void CaptureTarget::begin(model::Profile& profile, model::ImageId image, uint64_t image_start_ns) {
  if (engine_.injector() != nullptr) engine_.injector()->note_process(pid_);
  std::unique_lock lock(mutex_);
  profile_ = &profile;
  image_ = image;
  const std::shared_ptr<InjectedRecorder> recorder = recorder_;
  std::vector<proto::Allocator> allocators;
  if (recorder) allocators = recorder->take_allocators();
  for (proto::Allocator& allocator : allocators) {
    if (image_start_ns != 0) allocator.set_late_ns(monotonic_ns() - image_start_ns);
  }
  if (refusal_) {
    allocators.push_back(proto::make_allocator(proto::Allocator::KIND_OTHER_MALLOC));
    allocators.back().set_problem(refusal_->message);
  }
  change_member(
      [allocators, in_process = recorder != nullptr, why = probes_reason_](Member& member) {
        member.facts.mutable_allocators()->Add(allocators.begin(), allocators.end());
        member.facts.set_probes_reason(why);
        if (!in_process) return;
        member.facts.set_heap_source(proto::Process::HEAP_SOURCE_IN_PROCESS);
        member.may_change_source = false;
        if (member.source == model::HeapSource::kProbes) return;
        member.tracker.forget_heap();  // the agent's sampler has come first
        member.facts.clear_heap_window();
        member.set_source(model::HeapSource::kProbes);
      });
  lock.unlock();
  if (recorder) {
    engine_.pipeline().call([](Ingest&) {});
    recorder->begin(image);
  } else if (image_start_ns != 0) {
    engine_.pipeline().post([pid = static_cast<uint32_t>(pid_), image_start_ns](Ingest& ingest) {
      ingest.examine_process(pid, image_start_ns);
    });
  }
  // Blocks that were allocated until now have not all been seen.
  change_member([older = read_writable_memory(pid_), now_ns = monotonic_ns()](Member& member) {
    member.tracker.set_older_memory(older, now_ns);
  });
  read_thread_names();
  lock.lock();
  meter_ = SlowdownMeter(options_.max_slowdown);
  has_begun_sampling_ = false;
  reading_ = read_cost();
}

void CaptureTarget::read_thread_names() {
  if (options_.launches_command || has_ended()) return;
  std::vector<os::ThreadIdentity> threads = os::read_thread_identities(pid_);
  const std::lock_guard lock(mutex_);
  change_member([threads = std::move(threads), in_process = recorder_ != nullptr](Member& member) {
    for (const os::ThreadIdentity& thread : threads)
      member.tracker.name_thread(in_process ? thread.namespace_id : thread.id, thread.name);
  });
}

void CaptureTarget::look_for_changes() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<InjectedRecorder> recorder = recorder_;
  lock.unlock();
  if (!recorder || has_noted_end_) return;
  const InjectedRecorder::State state = recorder->state();
  const std::vector<proto::Allocator> added = recorder->take_allocators();
  const bool gave_up = state == InjectedRecorder::State::kGaveUp;
  has_noted_end_ = state != InjectedRecorder::State::kRecording;
  // One that is exiting loses its memory some time before its pidfd says that it has ended.
  if (state == InjectedRecorder::State::kImageGone && !has_ended() &&
      os::read_status(pid_).value_or(os::ProcessStatus()).anonymous_bytes)
    engine_.injector()->note_exec(pid_);
  if (added.empty() && !gave_up) return;
  change_member([added, gave_up](Member& member) {
    for (proto::Allocator& allocator : *member.facts.mutable_allocators()) {
      if (!gave_up || !allocator.covered()) continue;
      allocator.set_covered(false);
      allocator.set_problem(
          "the tracer was stopped or starved, so the process went on without it, and blocks freed "
          "since still count as live");
    }
    member.facts.mutable_allocators()->Add(added.begin(), added.end());
  });
}

// Probes follow an exec by themselves.
void CaptureTarget::follow_exec() {
  record_cost();
  std::unique_lock lock(mutex_);
  std::shared_ptr<InjectedRecorder> former = std::move(recorder_);
  reading_.reset();
  lock.unlock();
  if (!former && !refusal_) return;
  former.reset();
  has_noted_end_ = false;
  refusal_.reset();
  // An ordinary user's capture is withheld after an exec, which may have been of a setuid program.
  if (Status done = options_.within_budget ? Status() : instrument(); !done)
    refusal_ = std::move(done.error());
}

std::optional<CaptureTarget::Reading> CaptureTarget::read_cost() const {
  const auto cpu = os::read_cpu_ns(pid_);
  if (!cpu || has_ended()) return std::nullopt;
  return Reading{monotonic_ns(), *cpu, recorder_ ? recorder_->cost() : InjectedRecorder::Cost(),
                 engine_.source().find_process(pid_).value_or(traced_process{}).hits};
}

bool CaptureTarget::govern(uint64_t probe_hit_ns) {
  std::unique_lock lock(mutex_);
  const std::optional<Reading> now = reading_ ? read_cost() : std::nullopt;
  if (!now || !reading_) return true;
  const Reading before = *reading_;
  reading_ = now;
  const uint64_t elapsed_ns = now->time_ns - before.time_ns;
  const uint64_t waited_ns = gain(before.recorder.waited_ns, now->recorder.waited_ns);
  const uint64_t added_ns = recorder_ ? gain(before.recorder.added_ns, now->recorder.added_ns)
                                      : gain(before.hits, now->hits) * probe_hit_ns;
  meter_.add(elapsed_ns, gain(before.cpu_ns, now->cpu_ns) + waited_ns, added_ns + waited_ns);
  if (options_.within_budget) {
    excess_records_ += static_cast<double>(gain(before.recorder.records, now->recorder.records)) -
                       kRecordsPerSecond * static_cast<double>(elapsed_ns) / 1e9;
    excess_records_ = std::max(excess_records_, 0.0);
  }
  if ((!meter_.is_past_limit() && excess_records_ < kMostExcessRecords) ||
      go_over_to_sampling(lock))
    return true;
  ended_capture_ = true;
  return false;
}

// The model must no longer count on the frees of other blocks before those stop coming.
bool CaptureTarget::go_over_to_sampling(std::unique_lock<std::mutex>& lock) {
  const std::shared_ptr<InjectedRecorder> recorder = recorder_;
  if (!recorder || options_.sample_bytes != 0 || std::exchange(has_begun_sampling_, true))
    return false;
  change_member([interval = recorder->interval()](Member& member) {
    member.tracker.keep_only_chosen(member.sample_bytes = interval);
    member.facts.mutable_cost()->set_sampled_since_ns(member.tracker.now_ns());
  });
  lock.unlock();
  engine_.pipeline().call([](Ingest&) {});
  recorder->want_every_call(false);
  lock.lock();
  meter_.start_afresh();
  excess_records_ = 0;
  if (reading_) reading_ = read_cost();
  return true;
}

bool CaptureTarget::has_hit_probes() const {
  const std::lock_guard lock(mutex_);
  return !recorder_ && reading_ && reading_->hits != 0;
}

CaptureTarget::Progress CaptureTarget::progress() const {
  const std::lock_guard lock(mutex_);
  return {meter_.recent_slowdown(), has_begun_sampling_};
}

void CaptureTarget::record_cost() {
  const std::lock_guard lock(mutex_);
  if (profile_ == nullptr || refusal_) return;
  change_member([meter = meter_, limit = options_.max_slowdown.value_or(0),
                 ended_capture = ended_capture_](Member& member) {
    proto::CaptureCost& cost = *member.facts.mutable_cost();
    cost.set_cpu_ns(meter.cpu_ns());
    cost.set_added_ns(meter.added_ns());
    cost.set_max_slowdown(limit);
    cost.set_ended_capture(ended_capture);
  });
}

// Ingest may be far behind, and would fall further behind for as long as it is probed.
void CaptureTarget::stop_wanting_every_call() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<InjectedRecorder> recorder = recorder_;
  lock.unlock();
  if (recorder) recorder->want_every_call(false);
}

void CaptureTarget::detach_probes_early() {
  TraceConfigMerger& configs = engine_.configs();
  const auto pid = static_cast<uint32_t>(pid_);
  configs.give_up_probes(config_ticket_);
  engine_.probes().detach_heap_probes(
      pid, [&configs, pid] { return !configs.any_capture_needs_probes(pid); });
}

}  // namespace alloctrace::engine

#include "engine/capture.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "abi/arch.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "engine/deaths/death_context.h"
#include "engine/engine.h"
#include "engine/pagemap_scan.h"
#include "engine/pipeline.h"
#include "engine/process_facts.h"
#include "engine/trace_config_merger.h"
#include "os/process.h"
#include "proto/allocator_kind.h"

namespace alloctrace::engine {
namespace {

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

}  // namespace

Capture::Capture(Engine& engine, std::mutex& control, const CaptureOptions& options, UniqueFd pidfd)
    : engine_(engine),
      pipeline_(engine.pipeline()),
      tables_(engine.tables()),
      control_(control),
      options_(options),
      pidfd_(std::move(pidfd)) {}

Result<std::unique_ptr<Capture>> Capture::start(Engine& engine, std::mutex& control,
                                                const CaptureOptions& options) {
  if (options.sample_bytes > kMaxSampleBytes) {
    return fail(ErrorKind::kInvalid, "the sampling interval is limited to {}",
                format_bytes(kMaxSampleBytes));
  }
  if (options.pid == getpid()) {
    return fail(ErrorKind::kInvalid, "{} is the tracer itself, which cannot trace its own heap",
                options.pid);
  }
  auto pidfd = os::open_process(options.pid);
  if (!pidfd) return fail(pidfd.error());
  std::unique_ptr<Capture> capture(new Capture(engine, control, options, std::move(*pidfd)));
  if (const Status begun = capture->begin(); !begun) return fail(begun.error());
  return capture;
}

// Holds need the events for as long as there are probes. Detaching the kernel's hooks is slow, so
// finish() does not wait for it.
Capture::~Capture() {
  close();
  engine_.probes().await_idle();
}

Status Capture::begin() {
  const std::lock_guard lock(control_);
  Status ready = watch_for_end();
  if (!ready) return ready;
  auto events = pipeline_.request_events(Pace::kForeground);
  if (!events) return fail(events.error());
  events_ = std::move(*events);

  // If the process is traced already, its coarser events must all be in before the window opens;
  // and the agent must not take the new probes' cost for that of its own.
  TraceConfigMerger::CaptureConfig config{
      pid(), pidfd_.get(), static_cast<uint32_t>(options_.sample_bytes), options_.launches_command,
      options_.launches_command && !options_.supervised};
  if (options_.within_budget) {
    config.on_over_budget = [this] {
      over_budget_ = true;
      eventfd_write(alarm_.get(), 1);
    };
  }
  config_ticket_ = engine_.configs().add(std::move(config));

  ready = prepare_target()
              .and_then([this] { return read_initial_state(pid()); })
              .and_then([this](model::InitialProcessState process) {
                name_ = process.facts.name();
                return open_window(std::move(process));
              });
  if (!ready) return ready;
  if (os::has_ended(pidfd_.get())) {
    return fail(ErrorKind::kNotFound, "process {} ({}) ended before the capture could begin", pid(),
                name_);
  }
  return {};
}

Status Capture::watch_for_end() {
  alarm_.reset(eventfd(0, EFD_CLOEXEC));
  ended_.reset(epoll_create1(EPOLL_CLOEXEC));
  for (const int fd : {pidfd_.get(), alarm_.get()}) {
    epoll_event interest{.events = EPOLLIN};
    if (epoll_ctl(ended_.get(), EPOLL_CTL_ADD, fd, &interest) != 0)
      return fail_errno("cannot watch process {}", pid());
  }
  return {};
}

Status Capture::prepare_target() {
  const auto inherit =
      options_.launches_command ? InheritMode::kThreadsAndChildren : InheritMode::kThreads;
  const bool in_agents_scope = pipeline_.call([this](Ingest& ingest) {
    const auto image = ingest.model().image_of(pid());
    return image && ingest.model().is_in_scope(*image);
  });
  if (!in_agents_scope) {
    auto following = engine_.source().follow(options_.pid, inherit);
    if (!following) return fail(following.error());
    following_ = std::move(*following);
  }
  auto code = pipeline_.code_of(pid());

  // Of the tracer's own libraries, the command and its children are likely to use only libc.
  if (options_.launches_command) {
    std::erase_if(code,
                  [](const auto& file) { return !base_name(file->path).starts_with("libc.so"); });
  }
  for (const model::CodeRef& file : code) tables_.request(module_of(file));
  if (!options_.launches_command) {
    for (const model::CodeRef& file : code) tables_.await(module_of(file));
  }
  const EngineOptions& engine = engine_.options();
  const bool takes_samplers =
      options_.sample_bytes != 0 && engine.heap_source != HeapSourceChoice::kInProcess;
  const ProbeRequest request{
      .every_call = !takes_samplers,
      .sampler = takes_samplers,
      .calls_without_sampler = !options_.sampler_alone,
      .wrappers = engine.mapping_source == MappingSource::kLibc && !engine.always_on,
      .inherit = inherit};
  return engine_.probes().attach(pid(), request, code);
}

Status Capture::open_window(model::InitialProcessState process) {
  return pipeline_.call([&](Ingest& ingest) -> Status {
    ingest.collect_losses();
    model::Model& model = ingest.model();
    const uint64_t start_ns = monotonic_ns();
    start_unix_ns_ = unix_ns();
    if (const auto traced = engine_.source().find_process(options_.pid);
        traced && traced->pid != pid()) {
      return fail(ErrorKind::kInvalid, "process {} shares the memory of process {}; use that PID",
                  pid(), traced->pid);
    }
    const auto newest = engine_.configs().start_for_capture(pid());
    if (!newest) return fail(newest.error());
    // The kernel may be an exec ahead of the model, which will then follow it.
    const auto known = model.image_of(pid());
    const model::ImageId image = known.value_or(*newest);
    profile_ = &model.open_profile({.start_ns = start_ns,
                                    .sample_bytes = static_cast<uint32_t>(options_.sample_bytes),
                                    .follows_children = options_.launches_command,
                                    .prefers_samplers = options_.sample_bytes != 0});
    if (options_.launches_command) {
      model.watch_successors(*profile_, image, pid());
      return {};
    }
    const auto before = engine_.source().find_process(options_.pid);
    if (known && before && before->image == image) {
      process.counters = {before->counters.lost_events, before->counters.abandoned_calls};
    }
    model.watch(*profile_, image, process);
    ingest.examine_process(pid(), start_ns);
    return {};
  });
}

CaptureProgress Capture::progress() {
  return pipeline_.call([this](Ingest& ingest) {
    CaptureProgress progress;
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

// Ingest may be far behind, and would fall further behind for as long as it is probed.
void Capture::detach_probes_early() {
  engine_.source().fence();
  TraceConfigMerger& configs = engine_.configs();
  configs.give_up_probes(*config_ticket_);
  engine_.probes().detach_heap_probes(
      pid(), [&configs, target = pid()] { return !configs.any_capture_needs_probes(target); });
}

model::Snapshot Capture::snapshot(proto::Recording::Ending ending) {
  // The probes of a capture that is over budget must wait neither for a scan nor for ingest.
  if (over_budget_) {
    engine_.probes().await_idle();
  } else {
    scan_pagemaps();
    engine_.settle();
  }
  const uint64_t end_ns = monotonic_ns();
  auto ordered = pipeline_.call_async([&](Ingest& ingest) {
    ingest.collect_losses();
    if (profile_ == nullptr) return model::Snapshot();
    // A command's window ends with its last process, and not with the work that is left by then.
    const bool is_over = options_.launches_command && !profile_->members().empty() &&
                         std::ranges::none_of(profile_->members(), [](const auto& member) {
                           return member.facts.fate() == proto::Process::FATE_RUNNING;
                         });
    return ingest.model().snapshot(*profile_, is_over ? 0 : end_ns);
  });
  if (ending == proto::Recording::ENDING_OVER_BUDGET) detach_probes_early();
  model::Snapshot snapshot = ordered.get();

  proto::Recording& recording = snapshot.recording();
  recording.set_origin(options_.launches_command ? proto::Recording::ORIGIN_RUN
                                                 : proto::Recording::ORIGIN_CAPTURE);
  recording.set_start_unix_ns(start_unix_ns_);
  recording.set_ending(ending);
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
  model::Snapshot last = snapshot(ending);
  std::thread closer = start_quiet_thread("closer", [this] { close(); });
  proto::Recording recording = engine_.symbolize(std::move(last));
  closer.join();
  return recording;
}

void Capture::close() {
  const std::lock_guard lock(control_);
  if (!events_ || std::exchange(closed_, true)) return;
  following_.reset();
  pipeline_.call([this](Ingest& ingest) {
    if (profile_ != nullptr) {
      for (const uint32_t left : ingest.model().close_profile(*std::exchange(profile_, nullptr))) {
        ingest.drop_if_unwatched(left);
      }
    }
    ingest.drop_if_unwatched(pid());
  });
  if (config_ticket_) engine_.configs().remove(*config_ticket_);
}

}  // namespace alloctrace::engine

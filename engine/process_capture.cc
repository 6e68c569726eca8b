#include "engine/process_capture.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "abi/arch.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "engine/deaths/death_context.h"
#include "engine/pagemap_scan.h"
#include "engine/process_facts.h"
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

Result<std::unique_ptr<Capture>> ProcessCapture::start(Pipeline& pipeline,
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
  std::unique_ptr<ProcessCapture> capture(new ProcessCapture(pipeline, options, std::move(*pidfd)));
  if (const Status begun = capture->begin(); !begun) return fail(begun.error());
  return capture;
}

ProcessCapture::~ProcessCapture() { close(); }

Status ProcessCapture::begin() {
  const std::lock_guard lock(pipeline_.control);
  Status ready =
      watch_for_end().and_then([this] { return pipeline_.hold_hooks(Pipeline::Holder::kCapture); });
  if (!ready) return ready;
  holds_hooks_ = true;

  // If the process is traced already, its coarser events must all be in before the window opens;
  // and the agent must not take the new probes' cost for that of its own.
  TraceConfigMerger::OfCapture wish{
      pid(), pidfd_.get(), static_cast<uint32_t>(options_.sample_bytes), options_.launches_command};
  if (options_.within_budget) {
    wish.on_over_budget = [this] {
      over_budget_ = true;
      eventfd_write(alarm_.get(), 1);
    };
  }
  wish_ticket_ = pipeline_.wishes->add(std::move(wish));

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

Status ProcessCapture::watch_for_end() {
  alarm_.reset(eventfd(0, EFD_CLOEXEC));
  ended_.reset(epoll_create1(EPOLL_CLOEXEC));
  for (const int fd : {pidfd_.get(), alarm_.get()}) {
    epoll_event interest{.events = EPOLLIN};
    if (epoll_ctl(ended_.get(), EPOLL_CTL_ADD, fd, &interest) != 0)
      return fail_errno("cannot watch process {}", pid());
  }
  return {};
}

// The side band is on before the scan, so that no mapping falls between the two.
Status ProcessCapture::prepare_target() {
  const auto heirs = options_.launches_command ? ebpf::InheritMode::kThreadsAndChildren
                                               : ebpf::InheritMode::kThreads;
  const bool in_agents_scope = pipeline_.ask([this](Ingest& ingest) {
    const auto image = ingest.model().image_of(pid());
    return image && ingest.model().is_in_scope(*image);
  });
  if (!in_agents_scope) {
    const auto ticket = pipeline_.side_band->watch(options_.pid, heirs);
    if (!ticket) return fail(ticket.error());
    side_band_ticket_ = *ticket;
    pipeline_.reader->scan(pid());
  }
  auto code = pipeline_.code_of(pid());

  // Of the tracer's own libraries, the command and its children are likely to use only libc.
  if (options_.launches_command) {
    std::erase_if(code,
                  [](const auto& file) { return !base_name(file->path).starts_with("libc.so"); });
  }
  for (const model::CodeRef& file : code) pipeline_.tables->request(held(file));
  if (!options_.launches_command) {
    for (const model::CodeRef& file : code) pipeline_.tables->await(held(file));
  }
  const ProbeManager::HeapWish wish{.every_call = options_.sample_bytes == 0,
                                    .sampler = options_.sample_bytes != 0,
                                    .calls_without_sampler = !options_.sampler_alone};
  return pipeline_.prober->prepare(pid(), heirs, code, wish);
}

Status ProcessCapture::open_window(model::InitialProcessState process) {
  return pipeline_.ask([&](Ingest& ingest) -> Status {
    ingest.collect_losses();
    model::Model& model = ingest.model();
    const uint64_t start_ns = monotonic_ns();
    start_unix_ns_ = unix_ns();
    if (const auto traced = pipeline_.programs->find_process(options_.pid);
        traced && traced->pid != pid()) {
      return fail(ErrorKind::kInvalid, "process {} shares the memory of process {}; use that PID",
                  pid(), traced->pid);
    }
    const auto newest = pipeline_.wishes->start_for_capture(pid());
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
    const auto before = pipeline_.programs->find_process(options_.pid);
    if (known && before && before->image == image) {
      process.counters = {before->counters.lost_events, before->counters.abandoned_calls};
    }
    model.watch(*profile_, image, process);
    ingest.examine_process(pid(), start_ns);
    return {};
  });
}

CaptureProgress ProcessCapture::progress() {
  return pipeline_.ask([this](Ingest& ingest) {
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

void ProcessCapture::catch_up(pid_t held_pid) {
  const auto process = static_cast<uint32_t>(held_pid);
  pipeline_.settle();
  const auto code = pipeline_.ask([process](Ingest& ingest) {
    model::Model& model = ingest.model();
    if (const auto image = model.image_of(process)) {
      model.annotate(*image, [](proto::Process& facts) {
        for (proto::Allocator& allocator : *facts.mutable_allocators()) allocator.clear_late_ns();
      });
    }
    return model.spaces().of(process).code();
  });
  for (const model::CodeRef& file : code) pipeline_.tables->await(held(file));
}

std::vector<LiveBlock> ProcessCapture::live_blocks(pid_t held_pid) {
  return pipeline_.ask([&](Ingest&) {
    std::vector<LiveBlock> blocks;
    if (profile_ == nullptr) return blocks;
    for (const model::Profile::Member& member : profile_->members()) {
      if (member.facts.pid() != static_cast<uint32_t>(held_pid)) continue;
      member.tracker.for_each_block([&](model::BlockKey key, uint64_t bytes, model::StackId stack) {
        if (key >> HEAP_ID_SHIFT == 0) blocks.push_back({key, bytes, stack});
      });
    }
    return blocks;
  });
}

void ProcessCapture::survey() {
  const auto running = pipeline_.ask([this](Ingest& ingest) {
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
    pipeline_.tell([caller = model::EventContext{monotonic_ns(), image}, pages = std::move(*found)](
                       Ingest& ingest) { ingest.model().apply_pagemap_scan(caller, pages); });
  }
}

// Ingest may be far behind, and would fall further behind for as long as the probes are in.
void ProcessCapture::shed_probes() {
  pipeline_.reader->fence();
  TraceConfigMerger& wishes = *pipeline_.wishes;
  wishes.give_up_probes(*wish_ticket_);
  pipeline_.prober->release(
      pid(), [&wishes, target = pid()] { return !wishes.any_capture_needs_probes(target); });
}

model::Snapshot ProcessCapture::snapshot(proto::Recording::Ending ending) {
  // The probes of a capture that is over budget must wait neither for a survey nor for ingest.
  if (over_budget_) {
    pipeline_.prober->await_idle();
  } else {
    survey();
    pipeline_.settle();
  }
  const uint64_t end_ns = monotonic_ns();
  auto ordered = pipeline_.order([&](Ingest& ingest) {
    ingest.collect_losses();
    return profile_ != nullptr ? ingest.model().snapshot(*profile_, end_ns) : model::Snapshot();
  });
  if (ending == proto::Recording::ENDING_OVER_BUDGET) shed_probes();
  model::Snapshot snapshot = ordered.get();

  proto::Recording& recording = snapshot.recording();
  describe_tracer(pipeline_.options, recording);
  recording.set_origin(options_.launches_command ? proto::Recording::ORIGIN_RUN
                                                 : proto::Recording::ORIGIN_CAPTURE);
  recording.set_start_unix_ns(start_unix_ns_);
  recording.set_ending(ending);
  note_missing_pools(pipeline_.options.pools, recording);
  explain_death(*pipeline_.deaths, recording);
  return snapshot;
}

proto::Recording ProcessCapture::read() {
  return pipeline_.namer->name(snapshot(proto::Recording::ENDING_STILL_RUNNING));
}

proto::Recording ProcessCapture::finish(proto::Recording::Ending ending) {
  model::Snapshot last = snapshot(ending);
  close();
  return pipeline_.namer->name(std::move(last));
}

void ProcessCapture::close() {
  const std::lock_guard lock(pipeline_.control);
  if (!std::exchange(holds_hooks_, false)) return;
  if (side_band_ticket_) pipeline_.side_band->unwatch(*side_band_ticket_);
  pipeline_.ask([this](Ingest& ingest) {
    if (profile_ != nullptr) {
      for (const uint32_t left : ingest.model().close_profile(*std::exchange(profile_, nullptr))) {
        ingest.drop_if_unwatched(left);
      }
    }
    ingest.drop_if_unwatched(pid());
  });
  if (wish_ticket_) pipeline_.wishes->remove(*wish_ticket_);
  pipeline_.release_hooks(Pipeline::Holder::kCapture);
}

}  // namespace alloctrace::engine

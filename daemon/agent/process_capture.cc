#include "daemon/agent/process_capture.h"

#include <sys/utsname.h>

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/agent/postmortem/context.h"
#include "daemon/kernel/process.h"

namespace alloctrace::agent {
namespace {

proto::Process describe_process(const kernel::ProcessStatus& status) {
  proto::Process facts;
  facts.set_pid(static_cast<uint32_t>(status.pid));
  facts.set_parent_pid(static_cast<uint32_t>(status.parent_pid));
  facts.set_namespace_pid(static_cast<uint32_t>(status.namespace_pid));
  facts.set_name(status.name);
  facts.set_executable(kernel::read_executable(status.pid));
  for (std::string& argument : kernel::read_arguments(status.pid)) {
    facts.add_arguments(std::move(argument));
  }
  if (status.anonymous_bytes) facts.set_start_anonymous_bytes(*status.anonymous_bytes);
  return facts;
}

void describe_host(proto::Recording& recording) {
  recording.set_producer("alloctrace " ALLOCTRACE_VERSION);
  utsname system{};
  uname(&system);
  recording.set_host_name(printable(system.nodename));
  recording.set_kernel_release(printable(system.release));
}

// A mistyped name must not look like a pool that was never used.
void note_missing_pools(const std::vector<Pool>& pools, proto::Recording& recording) {
  for (const Pool& pool : pools) {
    const std::string function = printable(pool.alloc_function);
    const bool found = std::ranges::any_of(recording.processes(), [&](const auto& process) {
      return std::ranges::count(process.allocators(), function, &proto::Allocator::function) != 0;
    });
    if (found || recording.processes().empty()) continue;
    proto::Allocator& missing = *recording.mutable_processes(0)->add_allocators();
    missing.set_name("pool");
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
  auto pidfd = kernel::open_process(options.pid);
  if (!pidfd) return fail(pidfd.error());
  std::unique_ptr<ProcessCapture> capture(new ProcessCapture(pipeline, options, std::move(*pidfd)));
  if (const Status begun = capture->begin(); !begun) return fail(begun.error());
  return capture;
}

ProcessCapture::~ProcessCapture() { close(); }

Status ProcessCapture::begin() {
  const std::lock_guard lock(pipeline_.control);
  if (Status enrolled = pipeline_.enrol(this); !enrolled) return enrolled;
  enrolled_ = true;
  if (Status prepared = prepare_target(); !prepared) return prepared;
  const auto status = kernel::read_status(options_.pid);
  if (!status) return fail(status.error());
  name_ = status->name;
  if (Status opened = open_window(describe_process(*status)); !opened) return opened;
  if (kernel::has_ended(pidfd_.get())) {
    return fail(ErrorKind::kNotFound, "process {} ({}) ended before the capture could begin", pid(),
                name_);
  }
  return {};
}

// The side band is on before the scan, so that no mapping falls between the two.
Status ProcessCapture::prepare_target() {
  const auto heirs =
      options_.launches_command ? kernel::Heirs::kThreadsAndChildren : kernel::Heirs::kThreads;
  const auto ticket = pipeline_.side_band->watch(options_.pid, heirs);
  if (!ticket) return fail(ticket.error());
  side_band_ticket_ = *ticket;
  pipeline_.reader->scan(pid());
  auto code =
      pipeline_.ask([this](Ingest& ingest) { return ingest.model().spaces().of(pid()).code(); });

  // Of the tracer's own libraries, the command and its children are likely to use only libc.
  if (options_.launches_command) {
    std::erase_if(code,
                  [](const auto& file) { return !base_name(file->path).starts_with("libc.so"); });
  }
  for (const model::CodeRef& file : code) pipeline_.tables->request(held(file));
  Status prepared = pipeline_.prober->prepare(pid(), heirs, code);
  if (!options_.launches_command) {
    for (const model::CodeRef& file : code) pipeline_.tables->await(held(file));
  }
  return prepared;
}

// The kernel samples a process at one rate: the finest that any capture of it wants. Each event
// carries its own weight, so the others only gain precision.
watch_request ProcessCapture::settings(bool may_start) const {
  watch_request request{pid(), may_start, kMaxSampleBytes};
  for (const ProcessCapture* capture : pipeline_.captures) {
    if (capture->pid() != pid() || kernel::has_ended(capture->target_fd())) continue;
    request.sample_bytes = std::min<__u32>(request.sample_bytes, capture->options_.sample_bytes);
    request.follow_children |= capture->options_.launches_command;
  }
  return request;
}

Status ProcessCapture::open_window(proto::Process facts) {
  // If the process is traced already, the coarser events must all be in before the window opens.
  const kernel::Programs& programs = *pipeline_.programs;
  if (const auto changed = programs.watch(settings(false)); !changed) return fail(changed.error());

  return pipeline_.ask([&](Ingest& ingest) -> Status {
    ingest.collect_losses();
    model::Model& model = ingest.model();
    const uint64_t start_ns = monotonic_ns();
    start_unix_ns_ = unix_ns();
    const auto newest = programs.watch(settings(true));
    if (!newest) return fail(newest.error());
    // The kernel may be an exec ahead of the model, which will then follow it.
    const auto known = model.image_of(pid());
    const model::ImageId image = known.value_or(*newest);
    profile_ = &model.open_profile(start_ns, options_.sample_bytes);
    if (options_.launches_command) {
      model.watch_successors(*profile_, image, pid());
      return {};
    }
    const auto before = known ? programs.find_process(options_.pid) : std::nullopt;
    const process_counters counters =
        before && before->image == image ? before->counters : process_counters{};
    model.watch(*profile_, image, std::move(facts),
                {counters.lost_events, counters.abandoned_calls});
    ingest.examine_process(pid(), start_ns);
    return {};
  });
}

CaptureProgress ProcessCapture::progress() {
  return pipeline_.ask([this](Ingest& ingest) {
    CaptureProgress progress;
    if (profile_ == nullptr) return progress;
    ingest.collect_losses();
    progress.elapsed_ns = monotonic_ns() - profile_->start_ns();
    progress.lost_events = profile_->losses().events();
    for (const model::Profile::Member& member : profile_->members()) {
      progress.allocations += member.ledger.allocations();
      progress.lost_events += member.counters.lost_events - member.counters_before.lost_events;
      if (member.facts.fate() == proto::Process::FATE_REPLACED) continue;
      progress.live_bytes += member.ledger.live_bytes();
      progress.mapped_bytes += member.ledger.mapped_bytes();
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
      member.ledger.for_each_block([&](model::BlockKey key, uint64_t bytes, model::StackId stack) {
        if (key >> 56 == 0) blocks.push_back({key, bytes, stack});
      });
    }
    return blocks;
  });
}

model::Snapshot ProcessCapture::snapshot(proto::Recording::Ending ending) {
  pipeline_.settle();
  const uint64_t end_ns = monotonic_ns();
  model::Snapshot snapshot = pipeline_.ask([&](Ingest& ingest) {
    ingest.collect_losses();
    return profile_ != nullptr ? profile_->snapshot(end_ns) : model::Snapshot();
  });

  proto::Recording& recording = snapshot.recording;
  describe_host(recording);
  recording.set_origin(options_.launches_command ? proto::Recording::ORIGIN_RUN
                                                 : proto::Recording::ORIGIN_CAPTURE);
  recording.set_start_unix_ns(start_unix_ns_);
  recording.set_ending(ending);
  recording.set_mapping_source(pipeline_.options.mapping_source == MappingSource::kSyscalls
                                   ? proto::Recording::MAPPING_SOURCE_SYSCALLS
                                   : proto::Recording::MAPPING_SOURCE_LIBC);
  note_missing_pools(pipeline_.options.pools, recording);
  explain_death(*pipeline_.deaths, recording);
  for (proto::Process& process : *recording.mutable_processes()) {
    if (process.fate() != proto::Process::FATE_RUNNING) continue;
    const auto status = kernel::read_status(static_cast<pid_t>(process.pid()));
    if (status && status->anonymous_bytes)
      process.set_end_anonymous_bytes(*status->anonymous_bytes);
  }
  return snapshot;
}

proto::Recording ProcessCapture::read() {
  return pipeline_.namer->name(snapshot(proto::Recording::ENDING_STILL_RUNNING));
}

proto::Recording ProcessCapture::finish(proto::Recording::Ending ending) {
  model::Snapshot last = snapshot(ending);
  close();
  proto::Recording recording = pipeline_.namer->name(std::move(last));
  std::unique_lock lock(pipeline_.control);
  const bool was_last = pipeline_.captures.empty();
  lock.unlock();
  if (was_last) pipeline_.namer->rest();
  return recording;
}

void ProcessCapture::close() {
  const std::lock_guard lock(pipeline_.control);
  if (!std::exchange(enrolled_, false)) return;
  if (side_band_ticket_) pipeline_.side_band->unwatch(*side_band_ticket_);
  pipeline_.ask([this](Ingest& ingest) {
    model::Model& model = ingest.model();
    if (profile_ != nullptr) {
      for (const uint32_t unwatched : model.close_profile(*std::exchange(profile_, nullptr))) {
        ingest.drop_process(unwatched);
      }
    }
    if (!model.image_of(pid())) ingest.drop_process(pid());
  });
  pipeline_.withdraw(this);
  static_cast<void>(pipeline_.programs->watch(settings(false)));
}

}  // namespace alloctrace::agent

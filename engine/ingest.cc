#include "engine/ingest.h"

#include <sys/wait.h>

#include <cstring>
#include <utility>

#include "abi/arch.h"
#include "base/text.h"
#include "engine/text_copies.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxPendingRefusals = 4096;  // more are left-overs of lost events
constexpr size_t kHeapCallsAtOnce = 128;

template <class Event>
const Event& as(const event_header& header) {
  return reinterpret_cast<const Event&>(header);
}

model::EventContext context_of(const event_header& event) {
  return {event.time_ns, event.image, event.thread};
}

model::BlockKey block_of(const event_header& event, uint64_t address) {
  return address ^ uint64_t { event.heap } << HEAP_ID_SHIFT;
}

model::Free release_of(const event_header& event) {
  return {block_of(event, as<free_event>(event).address), (event.flags & EVENT_TEMPORARY) != 0,
          (event.flags & EVENT_NESTED_FREE) != 0};
}

static_assert(HEAP_OF_FOREIGN_SAMPLER == static_cast<int>(model::HeapSource::kForeignSampler) &&
              HEAP_OF_OWN_SAMPLER == static_cast<int>(model::HeapSource::kOwnSampler));

model::Allocation allocation_of(const call_event& event) {
  model::Allocation allocation{block_of(event.header, event.address), event.bytes,
                               event.sample_bytes};
  if (event.header.heap >= HEAP_OF_FOREIGN_SAMPLER)
    allocation.weighted_bytes = event.weighted_bytes;
  if (event.header.heap == HEAP_OF_FOREIGN_SAMPLER)
    allocation.sample_bytes = model::implied_interval(allocation);
  return allocation;
}

// The probe on one of libc's wrappers marks that frame as an allocator's too.
bool is_inside_allocator(const event_header& event, const model::RawStack& stack) {
  return stack.allocator_frames > ((event.flags & EVENT_IN_WRAPPER) != 0 ? 1 : 0);
}

model::MappingCall mapping_call_of(const call_event& event) {
  return {.began_ns = event.began_ns,
          .old_start = {event.old_address},
          .old_bytes = event.old_bytes,
          .start = {event.address},
          .bytes = event.bytes,
          .populated = (event.header.flags & EVENT_POPULATED) != 0,
          .is_stack = (event.header.flags & EVENT_OF_STACK) != 0};
}

bool ends_resize(const event_header& event) {
  return (event.flags & (EVENT_RELEASES_OLD | EVENT_KEEPS_OLD)) != 0;
}

model::Rss rss_of(const rss_event& event) {
  model::Rss rss{event.anonymous_pages * kPageBytes, event.file_pages * kPageBytes,
                 event.swap_pages * kPageBytes};
  if (event.huge_start != 0)
    rss.huge_page = {{event.huge_start}, {event.huge_start + event.huge_bytes}};
  return rss;
}

proto::Refusal::Circumstances memory_limits_of(const memory_limits_event& event) {
  proto::Refusal::Circumstances limits;
  limits.set_address_space_bytes(event.pages * kPageBytes);
  limits.set_address_space_limit(event.address_space_limit);
  limits.set_data_bytes(event.data_pages * kPageBytes);
  limits.set_data_limit(event.data_limit);
  limits.set_mappings(event.mappings);
  limits.set_highest_address(event.highest_address);
  return limits;
}

proto::Refusal::Call call_of(uint8_t role) {
  switch (role) {
    case ROLE_MMAP: return proto::Refusal::CALL_MMAP;
    case ROLE_MREMAP: return proto::Refusal::CALL_MREMAP;
    case ROLE_BRK: return proto::Refusal::CALL_BRK;
    case ROLE_MPROTECT: return proto::Refusal::CALL_MPROTECT;
    default: return proto::Refusal::CALL_HEAP;
  }
}

}  // namespace

std::optional<RecorderSource::Hooks> Ingest::hooks_in(model::ImageId image) const {
  return recorders_ != nullptr ? recorders_->hooks_in(image) : std::nullopt;
}

// False for an event that is more than a plain allocation or release.
bool Ingest::queue_heap_call(const event_header& event) {
  const auto hooks = event.type <= EVENT_REALLOC_ENDED ? hooks_in(event.image) : std::nullopt;
  if (hooks && event.type == EVENT_ALLOCATED) return false;
  if (hooks && is_counted_by_hooks(event, *hooks)) return true;
  if (event.type == EVENT_FREED) {
    heap_calls_.push_back({context_of(event), release_of(event)});
    return true;
  }
  if (event.type != EVENT_ALLOCATED || ends_resize(event)) return false;
  const auto& call = as<call_event>(event);
  if (call.end == UNWIND_END_DEFERRED || runtimes_.look_at(event.pid, event.image)) return false;
  heap_calls_.push_back(
      {context_of(event), allocation_of(call), walks_.stack_of(call, model_.spaces(), runtimes_)});
  return true;
}

void Ingest::flush_heap_calls() {
  if (heap_calls_.empty()) return;
  model_.record_heap_calls(heap_calls_);
  heap_calls_.clear();
}

// A process goes from its recorder to probes and never back, so its ring comes first.
void Ingest::apply(Batch& batch) {
  if (recorders_ != nullptr && batch.events.bytes() != 0) recorders_->drain(model_);
  auto task = batch.task_events.begin();
  while (const event_header* event = batch.events.next()) {
    for (; task != batch.task_events.end() && task->time_ns <= event->time_ns; ++task) {
      flush_heap_calls();
      apply(*task);
    }
    ++totals_.events;
    const bool queued = queue_heap_call(*event);
    if (!queued || heap_calls_.size() == kHeapCallsAtOnce) flush_heap_calls();
    if (!queued) apply(*event);
  }
  flush_heap_calls();
  for (; task != batch.task_events.end(); ++task) apply(*task);
  if (recorders_ != nullptr && !batch.commands.empty()) recorders_->drain(model_);
  for (const auto& command : batch.commands) command();
}

void Ingest::apply(const TaskEvent& event) {
  model::AddressSpaces& spaces = model_.spaces();
  if (const auto* mapping = std::get_if<model::CodeMapping>(&event.what)) {
    map_code(event, *mapping);
  } else if (const auto* forked = std::get_if<Forked>(&event.what)) {
    if (forked->parent_pid == event.pid) {
      spaces.add_thread(event.pid, event.thread);
    } else {
      spaces.fork(forked->parent_pid, event.pid);
    }
  } else if (const auto* renamed = std::get_if<Renamed>(&event.what)) {
    if (renamed->by_exec) {
      spaces.exec(event.pid);
      in_exec_[event.pid] = false;
    } else if (const auto image = model_.image_of(event.pid)) {
      rename(*image, event, renamed->name);
    }
  } else if (const auto* lost = std::get_if<RecordsLost>(&event.what)) {
    proto::Losses losses;
    losses.set_side_band_records(lost->count);
    losses.set_events(lost->page_faults);
    model_.record_losses(losses);
    totals_.lost_events += lost->page_faults;
    totals_.lost_perf_records += lost->count;
  } else {
    // The kernel reports it as an exit when it takes a privileged program's events away.
    if (const auto exec = in_exec_.find(event.pid); exec != in_exec_.end()) exec->second = true;
    spaces.exit_thread(event.pid, event.thread);
    if (listener_ != nullptr) listener_->thread_exited(event.pid, event.thread, event.time_ns);
  }
}

// A recorder knows a thread by its ID in the process's own PID namespace.
void Ingest::rename(model::ImageId image, const TaskEvent& event, const std::string& name) {
  for (model::Profile::Member* member : model_.members_of(image)) {
    if (!hooks_in(image) || member->facts.namespace_pid() == event.pid)
      member->tracker.name_thread(event.thread, name);
  }
  if (event.thread != event.pid) return;
  const auto set_name = [&](proto::Process& process) { process.set_name(printable(name)); };
  model_.annotate(image, set_name);
  if (model::ContinuousProfile* continuous = model_.continuous_profile(image))
    set_name(continuous->member().facts);
}

void Ingest::map_code(const TaskEvent& event, const model::CodeMapping& mapping) {
  model_.spaces().map(event.pid, mapping);
  if (mapping.origin == model::CodeOrigin::kCopy) return;
  const auto image = model_.image_of(event.pid);
  if (image && mapping.code->kind == proto::Module::KIND_ANONYMOUS)
    model_.record_generated_code(*image, {mapping.start, mapping.end});
  if (!image || in_exec_.contains(event.pid) || !module_of(mapping.code)->file) return;
  if (module_of(mapping.code)->has_runtime()) find_runtimes(event.pid);
  if (auto load = load_event(event.pid, *image, event.time_ns, mapping.code))
    count_unprobed_unless(probes_.code_mapped(*std::move(load)));
  if (listener_ != nullptr && model_.is_in_scope(*image)) listener_->code_changed(event.pid);
}

// Nothing for an image whose probes do not follow its code. A capture loads unwind tables ahead of
// need; the agent loads only those that a walk turns out to want.
std::optional<ModuleLoadEvent> Ingest::load_event(uint32_t pid, model::ImageId image,
                                                  uint64_t time_ns, const model::CodeRef& only) {
  const bool captured = model_.is_captured(image);
  if (!captured && !(probes_wrappers_ && model_.is_in_scope(image))) return std::nullopt;
  ModuleLoadEvent event{pid, image, time_ns,
                        only ? std::vector{only} : model_.spaces().of(pid).code()};
  if (captured) {
    for (const model::CodeRef& file : event.code) tables_.request(module_of(file));
  }
  return event;
}

void Ingest::count_unprobed_unless(bool accepted) {
  if (accepted) return;
  proto::Losses losses;
  losses.set_processes(1);
  model_.record_losses(losses);
  ++totals_.lost_processes;
}

void Ingest::find_runtimes(uint32_t pid) {
  if (const auto image = model_.image_of(pid)) runtimes_.look_at(pid, *image);
}

void Ingest::examine_process(uint32_t pid, uint64_t time_ns) {
  in_exec_.erase(pid);
  find_runtimes(pid);
  const auto image = model_.image_of(pid);
  if (auto load = image ? load_event(pid, *image, time_ns) : std::nullopt)
    count_unprobed_unless(probes_.code_mapped(*std::move(load)));
}

void Ingest::apply(const event_header& event) {
  switch (event.type) {
    case EVENT_REALLOC_BEGUN:
      model_.record_realloc_begin(context_of(event), release_of(event));
      break;
    case EVENT_REALLOC_ENDED:
      model_.record_realloc_end(context_of(event), (event.flags & EVENT_RELEASES_OLD) != 0);
      break;
    case EVENT_WALK_DEFERRED:
      ++totals_.deferred_stacks;
      walks_.begin(as<deferred_event>(event), model_.spaces().of(event.pid));
      break;
    case EVENT_STACK_CHUNK: walks_.add(as<chunk_event>(event)); break;
    case EVENT_RUNTIME_FRAMES: runtimes_.add(as<runtime_frames_event>(event)); break;
    case EVENT_DESCRIPTION: runtimes_.add(as<description_event>(event)); break;
    case EVENT_CODE_SAMPLE: apply_sample(as<code_sample_event>(event)); break;
    case EVENT_RSS: model_.record_rss(context_of(event), rss_of(as<rss_event>(event))); break;
    case EVENT_MEMORY_LIMITS:
      if (memory_limits_.size() > kMaxPendingRefusals) memory_limits_.clear();
      memory_limits_[event.thread] = memory_limits_of(as<memory_limits_event>(event));
      break;
    case EVENT_STARTED: start_image(as<process_event>(event)); break;
    case EVENT_ENDED: end_image(as<process_event>(event)); break;
    default: apply_call(as<call_event>(event)); break;
  }
}

void Ingest::apply_call(const call_event& event) {
  const event_header& header = event.header;
  const model::EventContext context = context_of(header);
  model::RawStack stack =
      runtimes_.merge(event, walks_.stack_of(event, model_.spaces(), runtimes_));
  if (recorders_ != nullptr) {
    const auto of_program =
        recorder_frames_.remove_from(header, stack, model_.spaces().of(header.pid),
                                     hooks_in(header.image).value_or(RecorderSource::Hooks()));
    if (!of_program && header.type == EVENT_REMAPPED)
      model_.record_unowned_mapping(context, mapping_call_of(event));
    if (!of_program) return;
    stack = *of_program;
  }
  if (ends_resize(header))
    model_.record_realloc_end(context, (header.flags & EVENT_RELEASES_OLD) != 0);
  if (header.type == EVENT_ALLOCATED) {
    model_.record_malloc(context, allocation_of(event), stack);
  } else if (header.type == EVENT_REMAPPED) {
    apply_mapping(event, stack);
  } else if (header.type == EVENT_TOUCHED) {
    model_.record_page_fault(context, {{event.address}, {event.stack_pointer}}, stack);
  } else if (header.type == EVENT_DISCARDED) {
    model_.record_discard(context, {{event.old_address}, {event.old_address + event.old_bytes}},
                          event.began_ns);
  } else {
    apply_refusal(event, stack);
  }
}

void Ingest::apply_mapping(const call_event& event, const model::RawStack& stack) {
  const event_header& header = event.header;
  model::MappingCall call = mapping_call_of(event);
  call.is_in_counted_call = is_inside_allocator(event.header, stack);
  if (header.role == ROLE_SHMAT) segments_.attach(context_of(header), call);
  if (header.role == ROLE_SHMDT) call = segments_.detach(header.image, call);
  model_.record_mapping(context_of(header), call, stack);
  if (header.role == ROLE_MREMAP && call.start != call.old_start)
    model_.spaces().move(header.pid, call.old_start, {call.start, call.start + call.bytes});
}

void Ingest::apply_sample(const code_sample_event& event) {
  const auto copy = apply_code_sample(event, model_.spaces(), tables_);
  if (copy && event.is_running != 0) source_.describe_code(event.memory, *copy);
}

void Ingest::apply_refusal(const call_event& event, const model::RawStack& stack) {
  const event_header& header = event.header;
  model::AllocationFailure refusal{call_of(header.role), event.bytes, event.error_number};
  if (auto found = memory_limits_.extract(header.thread))
    refusal.memory_limits = std::move(found.mapped());
  // An allocator tries several ways to grow. Its own answer is the one request that failed.
  if (refusal.call != proto::Refusal::CALL_HEAP && is_inside_allocator(header, stack)) return;
  model_.record_failure(context_of(header), refusal, stack);
}

void Ingest::start_image(const process_event& event) {
  const event_header& header = event.header;
  const auto origin_pid = model_.pid_of(event.origin_image);
  const auto exec = in_exec_.extract(header.pid);
  const bool lost_events = (header.flags & EVENT_BY_EXEC) != 0 && exec && exec.mapped();
  model::ImageStart start{
      header.time_ns,      header.image,
      event.origin_image,  (header.flags & EVENT_BY_EXEC) != 0,
      header.pid,          event.parent_pid,
      event.namespace_pid, printable({event.name, strnlen(event.name, sizeof event.name)})};
  if (start.by_exec) {
    for (const extent& range : event.mapped_by_exec)
      start.mapped_by_exec.push_back({{range.start}, {range.end}});
  }
  model_.record_image_start(start);
  // Its origin's last capture may have just ended, and a new one begun on this very image.
  if (!origin_pid || !model_.pid_of(start.image)) return drop_if_unwatched(start.pid);

  // A child that is forked before its parent is watched again inherits nothing.
  if (lost_events || !model_.spaces().of(start.pid).executable()) {
    model_.spaces().add_thread(start.pid, start.pid);
    count_unprobed_unless(privileged_execs_.watch_again(start.pid));
  }
  find_runtimes(start.pid);
  if (auto load = load_event(start.pid, start.image, start.time_ns)) {
    using Start = ProbeManager::Start;
    Start how = start.by_exec ? Start::kExec : Start::kFork;
    if (lost_events) {
      const bool is_denied =
          model_.is_captured(start.image) && !privileged_execs_.may_be_probed_again(start.pid);
      how = is_denied ? Start::kUnprobableExec : Start::kPrivilegedExec;
    }
    count_unprobed_unless(probes_.image_started(*origin_pid, how, *std::move(load)));
  }
  if (listener_ != nullptr && model_.is_in_scope(start.image))
    listener_->image_started(start.pid, start.image, start.time_ns);
}

void Ingest::end_image(const process_event& event) {
  model::ImageEnd end{.time_ns = event.header.time_ns,
                      .image = event.header.image,
                      .counters = {event.counters.lost_events, event.counters.abandoned_calls}};
  const auto status = static_cast<int>(event.wait_status);
  if ((event.header.flags & EVENT_BY_EXEC) != 0) {
    end.fate = proto::Process::FATE_REPLACED;
  } else if ((event.header.flags & EVENT_STATUS_UNKNOWN) != 0) {
    end.fate = proto::Process::FATE_ENDED;
  } else if (WIFSIGNALED(status)) {
    end.fate = proto::Process::FATE_KILLED;
    end.signal = WTERMSIG(status);
  } else {
    end.exit_code = WEXITSTATUS(status);
  }
  totals_.lost_events += event.counters.lost_events;
  walks_.forget(end.image);
  segments_.forget(end.image);
  if (recorders_ != nullptr) recorders_->finish(model_, end.image);
  runtimes_.forget(end.image);
  const uint32_t pid = event.header.pid;
  if (!model_.pid_of(end.image)) return;
  const bool in_scope = model_.is_in_scope(end.image);
  const bool captured = model_.is_captured(end.image);
  std::unique_ptr<model::ContinuousProfile> continuous = model_.record_image_end(end);
  if (in_scope && listener_ != nullptr)
    listener_->image_ended(pid, end, std::move(continuous), model_.shared_losses());
  if (end.fate == proto::Process::FATE_REPLACED) return;
  in_exec_.erase(pid);
  model_.spaces().forget(pid);
  if (captured || probes_wrappers_) probes_.forget(pid);
}

void Ingest::drop_if_unwatched(uint32_t pid) {
  const auto image = model_.image_of(pid);
  if (!image || !model_.is_captured(*image)) probes_.detach_heap_probes(pid);
  if (image) return;
  if (const auto process = source_.find_process(static_cast<pid_t>(pid))) {
    totals_.lost_events += process->counters.lost_events;
    walks_.forget(process->image);
    segments_.forget(process->image);
    runtimes_.forget(process->image);
  }
  source_.unwatch(static_cast<pid_t>(pid));
  in_exec_.erase(pid);
  model_.spaces().forget(pid);
  probes_.forget(pid);
}

void Ingest::collect_losses() {
  running_lost_events_ = 0;
  for (const traced_process& process : source_.processes()) {
    model_.set_counters(process.image,
                        {process.counters.lost_events, process.counters.abandoned_calls});
    running_lost_events_ += process.counters.lost_events;
  }
  const auto [processes, syscalls] = source_.losses();
  proto::Losses losses;
  losses.set_processes(processes - std::exchange(collected_processes_, processes));
  losses.set_events(syscalls - std::exchange(collected_syscalls_, syscalls));
  model_.record_losses(losses);
  totals_.lost_processes += losses.processes();
  totals_.lost_events += losses.events();
}

EngineStatus Ingest::status() {
  collect_losses();
  EngineStatus status = totals_;
  status.traced_processes = model_.running().size();
  status.lost_events += running_lost_events_;
  return status;
}

}  // namespace alloctrace::engine

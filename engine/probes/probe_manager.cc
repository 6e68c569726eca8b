#include "engine/probes/probe_manager.h"

#include <algorithm>

#include "abi/injected.h"
#include "base/clock.h"
#include "engine/probes/emulator_detection.h"
#include "engine/probes/probe_hazards.h"
#include "os/process.h"

namespace alloctrace::engine {
namespace {

constexpr size_t kMaxWaiting = 100'000;

bool is_any(const FileProbes&) { return true; }

bool wants_heap(const ProbeRequest& request) { return request.every_call || request.sampler; }

// An allocator is found again after a rescan, and the first finding tells how late it was.
void add_allocators(const std::vector<proto::Allocator>& found, proto::Process& process) {
  for (const proto::Allocator& allocator : found) {
    const bool known = std::ranges::any_of(process.allocators(), [&](const auto& other) {
      return other.kind() == allocator.kind() && other.path() == allocator.path() &&
             other.function() == allocator.function();
    });
    if (!known) *process.add_allocators() = allocator;
  }
}

}  // namespace

ProbeManager::ProbeManager(EventSource& source, const EngineOptions& options, Annotate annotate)
    : source_(source),
      options_(options),
      annotate_(std::move(annotate)),
      catalog_(source, options),
      thread_("probes", kMaxWaiting) {}

void ProbeManager::post_surely(const TaskThread::Task& task) {
  if (!thread_.post(task)) thread_.run(task);
}

void ProbeManager::await_idle() {
  thread_.run([] {});
}

void ProbeManager::update_marks(uint32_t pid, uint32_t also) {
  uint32_t marks = attachments_.marks_of(pid) | also;
  if (batched_.contains(pid)) marks |= MARK_OWN;
  if (retired_.contains(pid)) marks |= MARK_INHERITED;
  const auto is_attached = [&](const auto& probes) {
    return attachments_.attached_since(pid, probes.lock()).has_value();
  };
  if (!common_.empty() && std::ranges::all_of(common_, is_attached)) marks |= MARK_COMMON;
  source_.mark_process(static_cast<pid_t>(pid), marks);
}

// The events close after a round through ingest, which reports the forks made until now.
void ProbeManager::detach_where(uint32_t pid, const AttachmentTable::Filter& filter) {
  AttachmentTable::Retired retired = attachments_.detach(pid, filter);
  if (!retired) return;
  const auto entry = retired_.emplace(pid, std::move(retired));
  update_marks(pid);
  source_.post([this, entry, pid] {
    post_surely([this, entry, pid] {
      retired_.erase(entry);
      update_marks(pid);
    });
  });
}

void ProbeManager::detach_all(uint32_t pid, const std::string& hazard) {
  for (auto [entry, end] = batched_.equal_range(pid); entry != end; entry = batched_.erase(entry))
    entry->second->remove(hazard);
  const auto process = processes_.find(pid);
  if (process == processes_.end() || !process->second.hazard.empty()) return;
  process->second.hazard = hazard;
  detach_where(pid, is_any);
  if (process->second.recorder.state != Recorder::State::kAbsent) return;  // its hooks go on
  annotate_(process->second.image, [hazard](proto::Process& facts) {
    for (proto::Allocator& allocator : *facts.mutable_allocators()) {
      if (!allocator.covered()) continue;
      allocator.set_covered(false);
      allocator.set_problem(
          hazard + "; the probes came out then, and blocks freed since still count as live");
    }
  });
}

// Returns since when the process has had the probes. It is marked before it is looked at, so a
// hazard that comes later is held.
Result<uint64_t> ProbeManager::attach_file(uint32_t pid, const FileProbesRef& probes) {
  Process& process = processes_[pid];
  if (process.is_privileged)
    return fail(ErrorKind::kDenied, "only root may probe a privileged program");
  if (const auto since_ns = attachments_.attached_since(pid, probes)) return *since_ns;
  const InheritMode inherit = probes->kinds == ProbeKinds::kWrappers && process.wraps_children
                                  ? InheritMode::kThreadsAndChildren
                                  : process.request.inherit;
  if (process.hazard.empty()) {
    update_marks(pid, inherit == InheritMode::kThreadsAndChildren ? MARK_INHERITED : MARK_OWN);
    if (const std::string hazard = find_probe_hazard(pid, {probes}); !hazard.empty())
      detach_all(pid, hazard);
  }
  auto since_ns = process.hazard.empty()
                      ? attachments_.attach(pid, probes, inherit)
                      : Result<uint64_t>(fail(ErrorKind::kUnsupported, "{}", process.hazard));
  update_marks(pid);
  return since_ns;
}

// A file's own faults are told with its allocators. The result is one that would be every file's.
Status ProbeManager::cover(const ModuleLoadEvent& event, ProbeKinds kinds,
                           std::vector<proto::Allocator>& found) {
  Status outcome;
  for (const model::CodeRef& code : event.code) {
    // The first one's sampler is at rest, and the second one's is the agent's.
    if (code->path == options_.recorder_library || code->path == INJECTED_PATH) continue;
    ProbePlan plan = catalog_.plan(*module_of(code), kinds);
    const Result<uint64_t> since_ns =
        catalog_.define(module_of(code), kinds, plan).and_then([&](const FileProbesRef& probes) {
          return probes ? attach_file(event.pid, probes) : Result<uint64_t>(0);
        });
    if (!since_ns && since_ns.error().kind == ErrorKind::kDenied) outcome = fail(since_ns.error());
    for (proto::Allocator& allocator : plan.allocators) {
      if (allocator.covered() && !since_ns) {
        allocator.set_covered(false);
        allocator.set_problem(since_ns.error().kind == ErrorKind::kNotFound
                                  ? "the process ended before its probes were in"
                                  : since_ns.error().message);
      } else if (allocator.covered() && *since_ns > event.time_ns) {
        allocator.set_late_ns(*since_ns - event.time_ns);
      }
      found.push_back(std::move(allocator));
    }
  }
  return outcome;
}

Status ProbeManager::cover_all(const ModuleLoadEvent& event, std::vector<proto::Allocator>& found) {
  Process& process = processes_[event.pid];
  const ProbeRequest& request = process.request;
  if (const std::string problem = emulator_problem(event.code); !problem.empty())
    detach_all(event.pid, problem);
  Status outcome;
  const auto cover_with = [&](ProbeKinds kinds, std::vector<proto::Allocator>& allocators) {
    if (Status covered = cover(event, kinds, allocators); outcome) outcome = std::move(covered);
  };
  std::vector<proto::Allocator> of_wrappers;
  if (request.wrappers || process.wraps_children) cover_with(ProbeKinds::kWrappers, of_wrappers);
  if (request.sampler) cover_with(ProbeKinds::kSampler, found);
  if (std::ranges::any_of(found, &proto::Allocator::covered)) {
    process.has_sampler = true;
    if (!request.every_call)
      detach_where(event.pid,
                   [](const FileProbes& file) { return file.kinds == ProbeKinds::kHeap; });
  }
  if (request.every_call || (request.calls_without_sampler && !process.has_sampler)) {
    if (!cover_by_recorder(event, found)) cover_with(ProbeKinds::kHeap, found);
  } else if (request.sampler) {
    // The model leaves out those that a sampler turns out to stand in front of.
    for (const model::CodeRef& code : event.code) {
      for (proto::Allocator& allocator :
           catalog_.plan(*module_of(code), ProbeKinds::kHeap).allocators) {
        if (allocator.covered()) allocator.set_problem("the process has not loaded the sampler");
        allocator.set_covered(false);
        found.push_back(std::move(allocator));
      }
    }
  }
  return outcome;
}

void ProbeManager::examine(const ModuleLoadEvent& event) {
  const auto process = processes_.find(event.pid);
  if (process == processes_.end()) return;
  process->second.image = event.image;
  std::vector<proto::Allocator> found;
  static_cast<void>(cover_all(event, found));
  if (!found.empty())
    annotate_(event.image, [found](proto::Process& facts) { add_allocators(found, facts); });
}

Status ProbeManager::attach(uint32_t pid, const ProbeRequest& request,
                            const std::vector<model::CodeRef>& code) {
  Status outcome;
  thread_.run([&] {
    Process& process = processes_[pid];
    process.is_privileged = false;
    if (!wants_heap(request)) {
      process.wraps_children = true;
    } else {
      if (!wants_heap(process.request)) process.hazard.clear();
      process.request = {process.request.every_call || request.every_call,
                         process.request.sampler || request.sampler,
                         process.request.calls_without_sampler || request.calls_without_sampler,
                         request.wrappers, request.inherit};
    }
    if (options_.heap_source != HeapSourceChoice::kProbes)
      process.recorder.state = Recorder::State::kExpected;
    std::vector<proto::Allocator> found;
    outcome = cover_all({.pid = pid, .code = code}, found);
    if (!wants_heap(request) || request.inherit != InheritMode::kThreadsAndChildren) return;
    for (const FileProbesRef& probes : attachments_.probes_in(pid)) common_.push_back(probes);
    update_marks(pid);
  });
  return outcome;
}

void ProbeManager::record_command_line(const ModuleLoadEvent& event, bool privileged) {
  const auto pid = static_cast<pid_t>(event.pid);
  const auto arguments = os::read_arguments(pid);
  const auto executable = privileged ? os::read_executable(pid) : "";
  // After another exec they would be the next program's.
  if (const auto now = source_.find_process(pid); !now || now->image != event.image) return;
  annotate_(event.image, [arguments, executable](proto::Process& facts) {
    if (facts.executable().empty()) facts.set_executable(executable);
    facts.mutable_arguments()->Assign(arguments.begin(), arguments.end());
  });
}

bool ProbeManager::image_started(uint32_t origin_pid, Start start, ModuleLoadEvent event) {
  return thread_.post([this, origin_pid, start, event = std::move(event)] {
    const auto origin = processes_.find(origin_pid);
    if (origin == processes_.end()) return;
    Process process{origin->second.request, origin->second.wraps_children};
    process.is_privileged = start == Start::kUnprobableExec || origin->second.is_privileged;
    if (origin_pid != event.pid) {
      if (process.request.inherit != InheritMode::kThreadsAndChildren) process.request = {};
      attachments_.record_fork(origin_pid, event.pid, event.time_ns);
    }
    if (start == Start::kFork) {
      process.forked_from = origin_pid;
      process.recorder = origin->second.recorder;
      process.recorder.stop = nullptr;
    } else if (options_.heap_source != HeapSourceChoice::kProbes) {
      process.recorder = recorder_after_exec(event.pid, start != Start::kExec);
    }
    processes_[event.pid] = process;
    if (start != Start::kFork) {
      if (wants_heap(process.request)) record_command_line(event, start != Start::kExec);
      if (start != Start::kExec) attachments_.forget(event.pid, is_any);
      // A library's probes stay, since the new program is likely to load it again.
      detach_where(event.pid, [&](const FileProbes& file) {
        return file.in_program && std::ranges::count(event.code, file.module) == 0;
      });
      if (start != Start::kExec) update_marks(event.pid);
    }
    describe_anew(event);
  });
}

bool ProbeManager::code_mapped(ModuleLoadEvent event) {
  return thread_.post([this, event = std::move(event)] { examine(event); });
}

void ProbeManager::detach_heap_probes(uint32_t pid, std::function<bool()> condition) {
  post_surely([this, pid, holds = std::move(condition)] {
    const auto process = processes_.find(pid);
    if (process == processes_.end() || (holds && !holds())) return;
    const bool keeps_wrappers = process->second.wraps_children;
    process->second.request = {};
    if (!keeps_wrappers) processes_.erase(process);
    attachments_.forget(pid, [&](const FileProbes& file) {
      return !keeps_wrappers || file.kinds != ProbeKinds::kWrappers;
    });
    update_marks(pid);
  });
}

void ProbeManager::forget(uint32_t pid) {
  post_surely([this, pid] {
    if (processes_.erase(pid) == 0) return;
    attachments_.forget(pid, is_any);
    update_marks(pid);
  });
}

uint64_t ProbeManager::attach_batch(const std::vector<BatchAttachmentRef>& batch) {
  uint64_t cpu_ns = 0;
  thread_.run([&] {
    for (const BatchAttachmentRef& attachment : batch) {
      if (attachment->is_closed()) continue;
      batched_.emplace(attachment->pid, attachment);
      update_marks(attachment->pid);
      const std::string hazard = find_probe_hazard(attachment->pid, attachment->probes);
      if (!hazard.empty()) attachment->remove(hazard);
    }
    const uint64_t before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    BatchAttachment::open_all(batch);
    cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
  });
  return cpu_ns;
}

void ProbeManager::detach(BatchAttachmentRef attachment) {
  post_surely([this, attachment = std::move(attachment)] {
    attachment->close();
    const auto [first, end] = batched_.equal_range(attachment->pid);
    const auto entry =
        std::find_if(first, end, [&](auto& other) { return other.second == attachment; });
    if (entry != end) batched_.erase(entry);
    update_marks(attachment->pid);
  });
}

void ProbeManager::protect(const hold_request& request, bool is_paused) {
  if (request.reason == HOLD_NEW_CODE || request.reason == HOLD_EXEC) return;
  for (const auto& breakpoints : catalog_.breakpoints()) breakpoints->erase_for(request, is_paused);
}

std::vector<FileProbesRef> ProbeManager::all_attached(uint32_t pid) const {
  std::vector<FileProbesRef> all = attachments_.probes_in(pid);
  for (auto [entry, end] = batched_.equal_range(pid); entry != end; ++entry)
    all.insert(all.end(), entry->second->probes.begin(), entry->second->probes.end());
  return all;
}

bool ProbeManager::probes_allocator_of(uint32_t pid) const {
  return std::ranges::count(all_attached(pid), ProbeKinds::kHeap, &FileProbes::kinds) != 0;
}

bool ProbeManager::has_allocator_probes(uint32_t pid) {
  bool has = false;
  thread_.run([&] { has = probes_allocator_of(pid); });
  return has;
}

// Null unless the process has probes in that file.
FileProbesRef ProbeManager::find_attached(uint32_t pid, const file_key& file) const {
  const std::vector<FileProbesRef> all = all_attached(pid);
  const auto found = std::ranges::find_if(
      all, [&](const FileProbesRef& each) { return same_file(each->breakpoints->file, file); });
  return found == all.end() ? nullptr : *found;
}

// A thread that could not be paused may have passed the mapping on to a child.
void ProbeManager::detach_if_exposed(uint32_t pid, const file_key& file) {
  const FileProbesRef probes = find_attached(pid, file);
  if (!probes) return;
  const std::string exposure = probes->breakpoints->exposure_in(static_cast<pid_t>(pid));
  if (!exposure.empty() && !batched_.contains(pid) &&
      !probes->breakpoints->is_executed_by(static_cast<pid_t>(pid))) {
    detach_where(pid,
                 [&](const FileProbes& each) { return same_file(each.breakpoints->file, file); });
  } else if (!exposure.empty()) {
    detach_all(pid, exposure);
  }
  const auto parent = processes_.find(pid);
  if (parent == processes_.end()) return;
  for (const auto& [child_pid, child] : processes_) {
    // An older image belongs to the child of an earlier process with this PID.
    if (child.forked_from == pid && child.image > parent->second.image)
      detach_if_exposed(child_pid, file);
  }
}

bool ProbeManager::step_aside(const hold_request& request) {
  bool is_closing = false;
  thread_.run([&] {
    if (request.reason == HOLD_DEBUGGER) {
      detach_all(request.pid, kHasDebugger);
    } else if (request.reason == HOLD_INJECTOR) {
      if (probes_allocator_of(request.pid)) detach_all(request.pid, kGetsHooks);
    } else if (request.reason == HOLD_DATA_MAPPING) {
      detach_if_exposed(request.pid, request.file);
    } else if (const FileProbesRef probes = find_attached(request.pid, request.file)) {
      detach_all(request.pid,
                 fmt::format("it rewrites or moves the code of {}", probes->breakpoints->name));
    }
    update_marks(request.pid);
    is_closing = !retired_.empty();
  });
  return is_closing;
}

void ProbeManager::mark_prepared(uint32_t pid, const file_key& file, const model::CodeRef& code) {
  thread_.run([&] {
    const auto process = processes_.find(pid);
    if (process == processes_.end() || !emulator_problem({code}).empty()) return;
    const ProbeRequest& request = process->second.request;
    uint32_t for_whom = PREPARED_FOR_ALL;
    for (const auto& [kinds, wanted] :
         {std::pair(ProbeKinds::kHeap, request.every_call || request.calls_without_sampler),
          {ProbeKinds::kSampler, request.sampler},
          {ProbeKinds::kWrappers, request.wrappers}}) {
      if (!wanted || catalog_.plan(*module_of(code), kinds).probes.empty()) continue;
      const auto is_it = [&code, kind = kinds](const auto& common) {
        const FileProbesRef probes = common.lock();
        return probes && probes->module == code && probes->kinds == kind;
      };
      if (std::ranges::none_of(common_, is_it)) return;
      for_whom = PREPARED_IF_COMMON;
    }
    source_.mark_prepared(file, for_whom);
  });
}

}  // namespace alloctrace::engine

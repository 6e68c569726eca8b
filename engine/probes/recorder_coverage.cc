// Which of a command's processes are left to their recorders, and which get probes.
//
// A process has one source at a time, so that its calls come in one order. It keeps its recorder
// for as long as the hooks stand in front of every allocator in it. When it maps one that they
// cannot reach, all its allocators get probes and the recorder is told to stop; both feed the same
// heap. Where there are to be no probes, that allocator is listed as not covered instead.
#include <algorithm>

#include "base/deleted_path.h"
#include "base/files.h"
#include "base/text.h"
#include "engine/probes/emulator_detection.h"
#include "engine/probes/probe_manager.h"
#include "engine/process_facts.h"
#include "os/process.h"
#include "proto/allocator_kind.h"

namespace alloctrace::engine {
namespace {

using proto::Allocator;

bool is_of_go(const Allocator& allocator) { return allocator.kind() == Allocator::KIND_GO; }

// What the recorder and its loader will find. Empty if it should start.
std::string why_recorder_cannot_start(pid_t pid, const EngineOptions& options) {
  constexpr size_t kMaxEnvironmentBytes = size_t{64} << 20;
  const std::string folder = os::process_folder(pid);
  const std::string environment = read_file(folder + "/environ", kMaxEnvironmentBytes).value_or("");
  if (environment.find(options.recorder_variable) == std::string::npos ||
      environment.find(options.recorder_preload) == std::string::npos) {
    return "it was started without the recorder";
  }
  if (access((folder + "/root" + options.recorder_preload).c_str(), F_OK) != 0 ||
      access((folder + "/root/proc/version").c_str(), F_OK) != 0) {
    return "it has another root folder, where the recorder cannot start";
  }
  if (!os::shares_our_namespace(pid, "net")) return "it has another network namespace";
  if (has_more_filters_than_tracer(pid)) return "it was started under a seccomp filter";
  return {};
}

}  // namespace

ProbeManager::Recorder ProbeManager::recorder_after_exec(uint32_t pid, bool is_privileged) const {
  const auto process = static_cast<pid_t>(pid);
  if (options_.heap_source == HeapSourceChoice::kAuto) {
    std::string problem =
        is_privileged ? "it is a privileged program" : why_recorder_cannot_start(process, options_);
    if (!problem.empty()) return {Recorder::State::kAbsent, std::move(problem)};
  }
  return {.state = Recorder::State::kExpected, .program = os::read_executable(process)};
}

// Until the recorder has started, any shared allocator may turn out to be the one that it hooks.
std::string ProbeManager::why_out_of_reach(const Recorder& recorder, const model::CodeRef& file,
                                           const ProbePlan& plan) {
  if (std::ranges::all_of(plan.allocators, is_of_go) ||
      std::ranges::count(recorder.in_reach, file) != 0) {
    return {};
  }
  if (catalog_.needs_ptrace(*module_of(file)) && !plan.in_program) return "it has a sanitizer";
  if (recorder.state != Recorder::State::kRecording &&
      file->path != without_deleted_mark(recorder.program)) {
    return {};
  }
  return fmt::format("{} has an allocator of its own, which hooks cannot reach",
                     base_name(file->path));
}

// False if the event's code is to have probes.
bool ProbeManager::cover_by_recorder(const ModuleLoadEvent& event, std::vector<Allocator>& found) {
  Recorder& recorder = processes_[event.pid].recorder;
  const bool may_probe = options_.heap_source != HeapSourceChoice::kInProcess;
  if (may_probe && recorder.state == Recorder::State::kAbsent) return false;
  for (const model::CodeRef& file : event.code) {
    if (std::ranges::count(recorder.code, file) == 0) recorder.code.push_back(file);
  }
  std::vector<Allocator> listed;
  for (const model::CodeRef& file : event.code) {
    ProbePlan plan = catalog_.plan(*module_of(file), ProbeKinds::kHeap);
    std::string problem = emulator_problem({file});
    if (problem.empty()) problem = why_out_of_reach(recorder, file, plan);
    if (may_probe && !problem.empty()) {
      go_over_to_probes(event, std::move(problem));
      return false;
    }
    const bool is_covered = problem.empty() && recorder.state == Recorder::State::kRecording;
    if (problem.empty()) problem = recorder.problem;
    if (problem.empty() && !is_covered) problem = "the recorder did not start in the process";
    for (Allocator& allocator : plan.allocators) {
      if (!is_of_go(allocator)) {
        allocator.set_covered(is_covered);
        allocator.set_problem(problem);
      }
      listed.push_back(std::move(allocator));
    }
  }
  found.insert(found.end(), listed.begin(), listed.end());
  return true;
}

// The event's own code is left to the caller, and may be late. The rest is not: either the hooks
// have been counting its calls, or the process has yet to run.
void ProbeManager::go_over_to_probes(const ModuleLoadEvent& event, std::string reason) {
  const Recorder former =
      std::exchange(processes_[event.pid].recorder, {Recorder::State::kAbsent, std::move(reason)});
  ModuleLoadEvent earlier{event.pid, event.image, UINT64_MAX, former.code};
  std::erase_if(earlier.code, [&](const model::CodeRef& file) {
    return std::ranges::count(event.code, file) != 0 &&
           std::ranges::count(former.in_reach, file) == 0;
  });
  describe_anew(earlier);
  if (former.state != Recorder::State::kRecording || !former.stop) return;
  former.stop();
  annotate_(event.image, [](proto::Process& facts) {
    facts.set_heap_source(proto::Process::HEAP_SOURCE_IN_PROCESS_THEN_PROBES);
  });
}

// Lists the image's source and allocators from nothing.
void ProbeManager::describe_anew(const ModuleLoadEvent& event) {
  if (options_.heap_source != HeapSourceChoice::kProbes) {
    const Recorder& recorder = processes_[event.pid].recorder;
    const bool by_probes = options_.heap_source == HeapSourceChoice::kAuto &&
                           recorder.state == Recorder::State::kAbsent;
    annotate_(event.image, [by_probes, reason = recorder.problem](proto::Process& facts) {
      auto& allocators = *facts.mutable_allocators();
      allocators.erase(std::remove_if(allocators.begin(), allocators.end(),
                                      [](const Allocator& each) {
                                        return each.kind() != Allocator::KIND_FOREIGN_SAMPLER;
                                      }),
                       allocators.end());
      facts.set_heap_source(by_probes ? proto::Process::HEAP_SOURCE_PROBES
                                      : proto::Process::HEAP_SOURCE_IN_PROCESS);
      facts.set_probes_reason(by_probes ? reason : "");
    });
  }
  examine(event);
}

// A process stops waiting for a stalled tracer, and may have gone on to another program.
bool ProbeManager::has_been_replaced(const ModuleLoadEvent& event) const {
  const auto process = processes_.find(event.pid);
  return process != processes_.end() && process->second.image > event.image;
}

// Without BPF, a process may be heard of after its parent has been forgotten.
ProbeManager::Process& ProbeManager::process_of_recorder(const ModuleLoadEvent& event) {
  Process& process = processes_[event.pid];
  if (process.image != event.image && !options_.bpf_problem.empty()) {
    process = {.request = {.every_call = true, .inherit = InheritMode::kThreadsAndChildren},
               .recorder = {Recorder::State::kExpected}};
  }
  return process;
}

void ProbeManager::recorder_started(RecorderStart start, const std::function<void()>& done) {
  const bool posted = thread_.post([this, start = std::move(start), done] {
    const ModuleLoadEvent& event = start.process;
    if (has_been_replaced(event)) return done();
    Process& process = process_of_recorder(event);
    if (process.recorder.state != Recorder::State::kAbsent) {
      process.recorder = {
          Recorder::State::kRecording, process.recorder.problem, {}, start.in_reach};
      describe_anew({event.pid, event.image, UINT64_MAX, event.code});
    }
    if (process.recorder.state == Recorder::State::kAbsent) {
      start.stop();
      return done();
    }
    process.recorder.stop = start.stop;
    start.begin();
    done();
    detach_where(event.pid, [](const FileProbes& file) { return file.kinds == ProbeKinds::kHeap; });
  });
  if (!posted) done();
}

void ProbeManager::recorder_misses(ModuleLoadEvent process, Missed extent, std::string problem,
                                   const std::function<void()>& done) {
  const bool posted =
      thread_.post([this, event = std::move(process), extent, why = std::move(problem), done] {
        if (has_been_replaced(event)) return done();
        Recorder& recorder = process_of_recorder(event).recorder;
        if (options_.heap_source == HeapSourceChoice::kInProcess) {
          if (extent == Missed::kAll) recorder = {};
          recorder.problem = why;
          describe_anew(event);
          if (event.code.empty()) list_unseen(event.image, why);
        } else if (recorder.state != Recorder::State::kAbsent) {
          go_over_to_probes({event.pid, event.image}, why);
        }
        done();
      });
  if (!posted) done();
}

void ProbeManager::list_unseen(model::ImageId image, const std::string& problem) {
  Allocator unseen = proto::make_allocator(Allocator::KIND_OTHER_MALLOC);
  unseen.set_problem(problem);
  thread_.post([this, image, unseen] {
    annotate_(image, [unseen](proto::Process& facts) { *facts.add_allocators() = unseen; });
  });
}

}  // namespace alloctrace::engine

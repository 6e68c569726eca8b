#include "sources/shm/questions.h"

#include <bit>

#include "base/clock.h"
#include "base/text.h"
#include "engine/pipeline.h"
#include "engine/probes/emulator_detection.h"
#include "engine/process_facts.h"
#include "os/cgroups.h"
#include "os/process.h"
#include "sources/shm/shared_memory.h"
#include "symbolizer/layout/find_loads.h"

namespace alloctrace::shm {
namespace {

// Frame pointers in generated code lead to all sorts of numbers, and a scan takes a millisecond.
constexpr uint64_t kScanIntervalForGuessesNs = 50'000'000;
constexpr uint64_t kRuntimesPatienceNs = 100'000'000;
constexpr unsigned kMaxStartAttempts = 64;

uint64_t question_kind_of(const word_pair& question) { return question.head >> 60; }
uint64_t flags_of(const word_pair& question) { return question.head >> 56 & 0xf; }
uint64_t subject_of(const word_pair& question) { return question.head & RECORD_VALUE_MASK; }

uint64_t as_answer(unwind_rule rule) { return std::bit_cast<uint64_t>(rule); }

std::string copy_program(question_slot& slot) {
  std::string name;
  for (char& each : slot.program) name.push_back(shared(each).load());
  return printable(name.c_str());
}

engine::ModuleLoadEvent whole_process(const RecordedProcess& process) {
  return {process.pid, process.image, monotonic_ns(), process.code.code()};
}

// Of the runtimes whose files' tables are ready. The count comes last, since it makes them hold.
void tell_runtimes(RecordedProcess& process) {
  bool has_any = false;
  for (const model::CodeMapping& mapping : process.code.mappings()) {
    if (!engine::module_of(mapping.code)->has_runtime()) continue;
    if (!std::exchange(has_any, true)) {
      process.runtimes->keep_only([&](RuntimeAddress address, const model::CodeRef& code) {
        const model::CodeMapping* now = process.code.find(address);
        return now != nullptr && now->code == code;
      });
    }
    process.runtimes->add(mapping);
  }
  if (!has_any) return;
  process.region().runtimes = process.runtimes->layouts();
  shared(process.region().runtimes_unloads) = process.unloads;
}

}  // namespace

void Questions::serve(const std::shared_ptr<RecordedProcess>& process) {
  process->has_open_questions = false;
  bool has_answered = false;
  for (size_t i = 0; i < QUESTION_SLOTS; ++i) {
    question_slot& slot = process->region().questions[i];
    word_pair question{shared(slot.question.head).load()};
    if (question.head == 0) continue;
    question.tail = shared(slot.question.tail).load();
    const std::optional<uint64_t> value = answer(process, i, question);
    process->has_open_questions |= !value;
    if (!value) continue;
    shared(slot.answer.tail).store(*value, std::memory_order_release);
    shared(slot.answer.head).store(answer_head(question, *value), std::memory_order_release);
    shared(slot.question.tail).store(0, std::memory_order_release);
    shared(slot.question.head).store(0, std::memory_order_release);
    has_answered = true;
  }
  if (has_answered) process->announce_progress();
}

// Nothing while the answer has to wait.
std::optional<uint64_t> Questions::answer(const std::shared_ptr<RecordedProcess>& process,
                                          size_t slot, const word_pair& question) {
  Pending& pending = process->pending.at(slot);
  if (pending.is_done) {
    if (!*pending.is_done && monotonic_ns() < pending.deadline_ns) return std::nullopt;
    const uint64_t value = std::exchange(pending, {}).answer;
    if (question_kind_of(question) != QUESTION_RULE) return value;
    tell_runtimes(*process);
    return as_answer({.kind = UNWIND_NONE});
  }
  // BPF's word of the process's next fork, exec or exit would overtake this, unless it waits.
  const auto defer = [&]() -> std::function<void()> {
    if (!engine_.options().bpf_problem.empty()) return [] {};
    pending.is_done = std::make_shared<std::atomic<bool>>();
    return [is_done = pending.is_done, wake = wake_] {
      *is_done = true;
      wake();
    };
  };
  pending.answer = 0;
  if (process->own_control != nullptr && question_kind_of(question) != QUESTION_RULE &&
      question_kind_of(question) != QUESTION_LIMITS &&
      question_kind_of(question) != QUESTION_NAMES) {
    return 0;
  }
  switch (question_kind_of(question)) {
    case QUESTION_RULE: return find_rule(*process, pending, question);
    case QUESTION_NAMES: after_runtimes(pending); break;
    case QUESTION_START:
      if (!std::exchange(process->has_started, true)) pending.answer = start(process, defer());
      break;
    case QUESTION_SCAN: scan(*process); break;
    case QUESTION_NEW_CODE:
      if (engine_.options().scans_leaks)
        engine_.catch_up(
            process->pid, [] { return true; }, std::nullopt);
      break;
    case QUESTION_EXIT:
      if (shared(process->region().loading) != 0) scan(*process);
      tracker_.read_memory(static_cast<pid_t>(process->pid));
      break;
    case QUESTION_LIMITS: process->add_findings({engine::read_memory_limits(process->pid)}); break;
    case QUESTION_FILTERS:
      return engine::has_more_filters_than_tracer(static_cast<pid_t>(process->pid)) ? 1 : 0;
    case QUESTION_BYPASS:
      if (std::exchange(process->is_bypassed, true)) break;
      report_missed(
          whole_process(*process), false,
          subject_of(question) == BYPASS_DLMOPEN
              ? "what it opens with dlmopen has a libc of its own, out of the hooks' reach"
              : "what it opens with RTLD_DEEPBIND calls libc's allocator past the hooks",
          defer());
      break;
    case QUESTION_EXEC:
    case QUESTION_EXEC_FAILED:
      note_exec(*process, question, copy_program(process->region().questions[slot]));
      break;
    default: break;
  }
  return pending.is_done ? std::nullopt : std::optional(pending.answer);
}

void Questions::scan(RecordedProcess& process) {
  shared(process.region().loading) = 0;
  add_code(process, process.code.scan());
}

void Questions::add_code(RecordedProcess& process, const std::vector<model::CodeMapping>& added) {
  if (added.empty()) return;
  process.add_findings({added.begin(), added.end()});
  process.has_new_code = true;
  if (engine_.options().bpf_problem.empty() || process.own_control != nullptr)
    return;  // perf records have told already, or its capture will ask
  engine::ModuleLoadEvent event{process.pid, process.image, monotonic_ns()};
  for (const model::CodeMapping& mapping : added) {
    if (mapping.origin != model::CodeOrigin::kCopy) event.code.push_back(mapping.code);
  }
  engine_.pipeline().post(
      [&probes = engine_.probes(), event](engine::Ingest&) { probes.code_mapped(event); });
}

// Has the question answered once the ring has been read and the runtimes' thread has caught up.
void Questions::after_runtimes(Pending& pending) {
  pending.is_done = std::make_shared<std::atomic<bool>>();
  pending.deadline_ns = monotonic_ns() + kRuntimesPatienceNs;
  const auto done = [is_done = pending.is_done, wake = wake_] {
    *is_done = true;
    wake();
  };
  engine_.pipeline().post([done, &runtimes = engine_.runtimes()](engine::Ingest&) {
    if (!runtimes.post(done)) done();
  });
}

// For a walk that has met generated code. False while the answer has to wait.
bool Questions::start_runtimes(RecordedProcess& process, Pending& pending) {
  for (const model::CodeRef& code : process.code.code()) {
    const engine::ModuleRef module = engine::module_of(code);
    if (module->table.is_ready() || !symbolizer::may_call_from_generated_code(module->path))
      continue;
    engine_.tables().request_urgently(module);
    return false;
  }
  tell_runtimes(process);
  if (!process.runtimes->needs_start() || process.start_attempts == kMaxStartAttempts) return true;
  ++process.start_attempts;
  process.runtimes->request_start();
  after_runtimes(pending);
  return false;
}

std::optional<uint64_t> Questions::find_rule(RecordedProcess& process, Pending& pending,
                                             const word_pair& question) {
  const RuntimeAddress pc{subject_of(question)};
  if (std::exchange(process.unloads, question.tail) != question.tail) {
    scan(process);
    process.tables.renew(process.code, question.tail);
    process.told_runtimes.clear();
    tell_runtimes(process);
  } else if (process.code.find(pc) == nullptr) {
    if ((flags_of(question) & QUESTION_GUESSED) != 0 && shared(process.region().loading) == 0 &&
        monotonic_ns() < process.code.scanned_ns() + kScanIntervalForGuessesNs) {
      return as_answer({.kind = UNWIND_PERHAPS_UNMAPPED});
    }
    add_code(process, process.code.scan_lowest());
    if (process.code.find(pc) == nullptr) scan(process);
  }
  const model::CodeMapping* mapping = process.code.find(pc);
  if (mapping == nullptr) return as_answer({.kind = UNWIND_UNMAPPED});
  // A signal can interrupt the vDSO where its frame pointer is not set up.
  const bool is_vdso = mapping->code->kind == proto::Module::KIND_VDSO &&
                       mapping->code->path == symbolizer::kVdsoName;
  const engine::ModuleRef module =
      is_vdso ? engine_.source().modules().native_vdso() : engine::module_of(mapping->code);
  if (module->kind == proto::Module::KIND_ANONYMOUS && !start_runtimes(process, pending))
    return std::nullopt;
  if (!module->file) return as_answer({.kind = UNWIND_NONE});
  if (!module->table.is_ready()) {
    engine_.tables().request_urgently(module);
    return std::nullopt;
  }
  if (module->has_runtime() && !std::ranges::count(process.told_runtimes, module)) {
    process.told_runtimes.push_back(module);
    tell_runtimes(process);
  }
  const FileOffset offset = mapping->offset + (pc - mapping->start);
  if (!is_vdso) {
    engine_.prepare_names(module, offset);
    process.tables.count_question(*mapping, question.tail);
  }
  return as_answer(module->table.find(offset));
}

void Questions::report_missed(const engine::ModuleLoadEvent& event, bool misses_all,
                              const std::string& problem, const std::function<void()>& done) {
  using Missed = engine::ProbeManager::Missed;
  engine_.pipeline().post([=, &probes = engine_.probes()](engine::Ingest&) {
    probes.recorder_misses(event, misses_all ? Missed::kAll : Missed::kSome, problem, done);
  });
}

// Returns 0 if the program must be left alone.
uint64_t Questions::start(const std::shared_ptr<RecordedProcess>& process,
                          const std::function<void()>& done) {
  recorder_start& told = process->region().start;
  std::vector<model::CodeMapping> mappings = process->code.scan();
  if (const auto parent = std::exchange(process->parent, nullptr); parent && mappings.empty())
    mappings = process->code.inherit(parent->code);
  process->add_findings({mappings.begin(), mappings.end()});
  process->unloads = shared(told.unloads);
  tell_runtimes(*process);  // a child has its parent's rules, and need not ask for them
  engine::RecorderStart start{whole_process(*process)};

  std::string problem = engine::emulator_problem(start.process.code);
  if (shared(told.has_sanitizer) != 0) problem = "it has a sanitizer";
  if (mappings.empty()) problem = "it does not let the tracer read its memory map";
  if (!problem.empty()) {
    report_missed(start.process, true, problem, done);
    return 0;
  }
  for (__u64* address : {&told.allocator, &told.libc, &told.loader}) {
    if (const model::CodeMapping* mapping = process->code.find({shared(*address)}))
      start.in_reach.push_back(mapping->code);
  }
  if (shared(told.has_pymalloc) != 0) note_pymalloc(engine_, process->image);
  const std::weak_ptr<RecordedProcess> weak = process;
  start.begin = [weak, return_address = shared(told.hook_return).load()] {
    if (const auto alive = weak.lock()) alive->begin_hooks(return_address);
  };
  start.stop = [weak] {
    if (const auto alive = weak.lock()) alive->stop_hooks();
  };
  engine_.pipeline().post([start, done, &probes = engine_.probes()](engine::Ingest&) {
    probes.recorder_started(start, done);
  });
  return 1;
}

// A PID is the process's word, in its own namespace, and may name only itself or a child. A
// confined process cannot ask for its PID, and a child of vfork is known by having no image.
std::optional<pid_t> Questions::find_named_process(const RecordedProcess& process, pid_t named) {
  const auto self = static_cast<pid_t>(process.pid);
  const auto is_named = [&](pid_t pid) {
    const auto status = os::read_status(pid);
    return status && status->namespace_pid == named && (pid == self || status->parent_pid == self);
  };
  if (is_named(self)) return self;
  if (is_named(named)) return named;
  for (const pid_t child : os::list_children(self)) {
    if (named == 0 ? engine_.image_of(child) == 0 : is_named(child)) return child;
  }
  return named == 0 ? std::optional(self) : std::nullopt;
}

void Questions::note_exec(const RecordedProcess& process, const word_pair& question,
                          std::string program) {
  if (engine_.options().bpf_problem.empty()) return;
  const auto pid = find_named_process(process, static_cast<pid_t>(subject_of(question)));
  if (!pid) return;
  if (question_kind_of(question) == QUESTION_EXEC_FAILED) return tracker_.cancel_program(*pid);
  const uint64_t kind =
      std::min<uint64_t>(flags_of(question) & ~QUESTION_SPAWNED, PROGRAM_CONFINED);
  tracker_.expect_program(*pid, std::move(program), static_cast<program_kind>(kind),
                          (flags_of(question) & QUESTION_SPAWNED) != 0
                              ? ProcessTracker::Told::kAfterSpawn
                              : ProcessTracker::Told::kBeforeExec);
}

void Questions::serve_unconnected(pid_t pid, model::ImageId image, const CodeMap& code,
                                  const std::function<void()>& done) {
  report_missed({static_cast<uint32_t>(pid), image, monotonic_ns(), code.code()}, true,
                "it was forked under a seccomp filter, in another network namespace or with no "
                "descriptor to spare, and so could not reach the tracer",
                done);
}

}  // namespace alloctrace::shm

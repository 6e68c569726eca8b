#include <malloc.h>
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "analysis/leaks/record_leaks.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command_signals.h"
#include "cli/command_tracer.h"
#include "cli/terminal.h"
#include "engine/engine.h"
#include "os/launch.h"
#include "os/process.h"
#include "os/ptrace_supervisor.h"
#include "proto/recording_file.h"
#include "proto/stack_folding.h"

namespace alloctrace::cli {
namespace {

struct Traced {
  std::unique_ptr<engine::Capture> capture;
  pid_t pid = 0;
  int wait_status = 0;
  bool has_left_processes = false;
  int exec_error = 0;
  leaks::Scans scans;
};

std::vector<leaks::HeapBlock> heap_of(engine::Capture& capture, pid_t pid) {
  const std::vector<engine::LiveBlock> live = capture.live_blocks(pid);
  std::vector<leaks::HeapBlock> blocks;
  blocks.reserve(live.size());
  for (const auto& block : live) blocks.push_back({block.address, block.bytes, block.stack});
  return blocks;
}

void announce_wait(const std::vector<pid_t>& running) {
  const std::string name = os::read_status(running[0]).value_or(os::ProcessStatus{"?"}).name;
  tell(fmt::format(
      "the command has ended; waiting for {} (PID {}){}, which it left running. Ctrl-C saves the "
      "recording now.",
      name, running[0],
      running.size() > 1 ? fmt::format(" and {} more", format_count(running.size() - 1)) : ""));
}

// As a daemon is, by the command that starts it. `do_work` returns false when it has none. The
// result is whether any is still running.
bool await_descendants(const CommandTracer& tracer, const RunArguments& arguments,
                       const std::function<bool()>& do_work) {
  using namespace std::chrono_literals;
  constexpr auto kUnannouncedWait = 300ms;
  constexpr auto kLongestBirth = 2s;
  const auto start = std::chrono::steady_clock::now();
  auto last_seen = start;
  std::chrono::microseconds pause = 100us;
  for (bool announced = false;; pause = std::min<decltype(pause)>(2 * pause, 10ms)) {
    for (int done = 0; done < 1000 && do_work(); ++done) pause = 50us;
    const bool awaits_children = tracer.awaits_children();
    const std::vector<pid_t> running = tracer.running_processes();
    const auto now = std::chrono::steady_clock::now();
    if (!running.empty()) last_seen = now;
    if (running.empty() &&
        (!(awaits_children || tracer.awaits_children()) || now > last_seen + kLongestBirth)) {
      return false;
    }
    // Those that are on their way out get a moment in any case.
    const bool is_over = !arguments.waits_for_descendants || is_asked_to_stop();
    if (is_over && now > start + 50ms) return true;
    if (!running.empty() && now > start + kUnannouncedWait && !std::exchange(announced, true))
      announce_wait(running);
    std::this_thread::sleep_for(pause);
  }
}

// Without BPF, and before Linux 6.15, only its parent can tell how a process ended.
void set_fate_of_command(const Traced& traced, proto::Recording& recording) {
  for (proto::Process& process : *recording.mutable_processes()) {
    if (process.pid() != static_cast<uint32_t>(traced.pid) ||
        process.fate() == proto::Process::FATE_REPLACED) {
      continue;
    }
    if (process.fate() != proto::Process::FATE_ENDED) return;
    const int status = traced.wait_status;
    process.set_fate(WIFSIGNALED(status) ? proto::Process::FATE_KILLED
                                         : proto::Process::FATE_EXITED);
    process.set_signal(WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    process.set_exit_code(WIFSIGNALED(status) ? 0 : WEXITSTATUS(status));
    return;
  }
}

Result<Traced> trace_command(CommandTracer& tracer, const RunArguments& arguments,
                             const os::Inheritance& inheritance) {
  auto launch = os::Launch::prepare(arguments.command, inheritance);
  if (!launch) return fail(launch.error());
  auto capture = tracer.begin_capture(launch->pid());
  if (!capture) return fail(capture.error());

  leaks::Scans scans;
  leaks::ExitScans scanner([&](pid_t pid) { return heap_of(**capture, pid); },
                           [&](pid_t pid) { return (*capture)->jemalloc_memory(pid); }, scans);
  os::PtraceSupervisor supervisor(
      launch->pid(),
      [&](pid_t pid) {
        (*capture)->catch_up(pid);
        return !(*capture)->needs_ptrace(pid);
      },
      scanner);
  if (const Status attached = arguments.leaks ? supervisor.attach() : Status(); !attached) {
    return fail(attached.error().kind, "{}; --leaks needs it, so run outside a debugger or strace",
                attached.error().message);
  }
  forward_signals_to(launch->pid(), inheritance);
  launch->go();
  const int status = arguments.leaks ? supervisor.await_exit() : launch->await_exit();
  note_command_ended();
  const bool has_left_processes = await_descendants(
      tracer, arguments, [&] { return arguments.leaks && supervisor.serve_one_stop(); });
  tracer.list_missing_processes();
  return Traced{std::move(*capture), launch->pid(),        status,
                has_left_processes,  launch->exec_error(), std::move(scans)};
}

// Returns whether the check passed.
bool tell_verdict(const leaks::LeakTotals& totals) {
  constexpr size_t kFailuresShown = 5;
  for (size_t i = 0; i < std::min(totals.failures.size(), kFailuresShown); ++i) {
    tell("the leak check is incomplete: " + totals.failures[i]);
  }
  if (totals.failures.size() > kFailuresShown) {
    tell(fmt::format("and {} more like that", totals.failures.size() - kFailuresShown));
  }
  if (totals.lost_blocks != 0) {
    tell(fmt::format("{} lost in {} block{}", format_bytes(totals.lost_bytes),
                     format_count(totals.lost_blocks), totals.lost_blocks == 1 ? "" : "s"));
  }
  return totals.lost_blocks == 0 && totals.failures.empty();
}

}  // namespace

int run_command(const RunArguments& arguments) {
  if (arguments.leaks && (arguments.sample_bytes != 0 || arguments.sampler)) {
    tell(fmt::format("--leaks needs every block, so it cannot be used with {}",
                     arguments.sampler ? "--sampler" : "--sample-bytes"));
    return kExitUsage;
  }
  if (arguments.sampler && !arguments.engine.pools.empty()) {
    tell("--pool needs allocator probes, so it cannot be used with --sampler");
    return kExitUsage;
  }
  if (arguments.engine.heap_source == engine::HeapSourceChoice::kInProcess &&
      !arguments.engine.pools.empty()) {
    tell("--pool needs allocator probes, so it cannot be used with --heap-source in-process");
    return kExitUsage;
  }
  const auto suppressions = leaks::read_suppressions(arguments.suppression_files);
  if (!suppressions) return failure(suppressions.error());
  os::Inheritance inheritance = os::Inheritance::current();
  // `ulimit -v` is meant for the command, and each thread's own arena would reserve 64 MiB.
  if (rlimit space{}; getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY)
    mallopt(M_ARENA_MAX, 1);
  std::signal(SIGCHLD, SIG_DFL);  // or the command's status would be thrown away
  std::signal(SIGPIPE, SIG_IGN);
  std::optional<OutputFile> output;
  if (arguments.output) {
    auto created = OutputFile::create(*arguments.output);
    if (!created) return failure(created.error());
    output = std::move(*created);
  }
  const auto tracer = CommandTracer::start(arguments);
  if (!tracer) return failure(tracer.error());
  inheritance.environment = (*tracer)->environment();

  Result<Traced> traced;
  std::thread([&] { traced = trace_command(**tracer, arguments, inheritance); }).join();
  if (!traced) return failure(traced.error());
  const int command_status = WIFSIGNALED(traced->wait_status) ? 128 + WTERMSIG(traced->wait_status)
                                                              : WEXITSTATUS(traced->wait_status);
  if (traced->exec_error != 0) {
    failure(system_error(traced->exec_error, "cannot run " + printable(arguments.command[0])));
    return command_status;
  }

  // It is never destroyed: freeing its many parts would take as long as writing them.
  static proto::Recording& recording = *new proto::Recording();
  recording = traced->capture->finish(traced->has_left_processes && arguments.waits_for_descendants
                                          ? proto::Recording::ENDING_STOPPED
                                          : proto::Recording::ENDING_TARGET_EXITED);
  set_fate_of_command(*traced, recording);
  leaks::LeakTotals totals;
  if (arguments.leaks) {
    totals = leaks::record_leaks(std::move(traced->scans), *suppressions, recording);
  }
  const auto summarize = [] {
    return report::render(recording, {.columns = columns_of(STDERR_FILENO)});
  };
  auto summary = std::async(std::launch::async, summarize);
  Result<std::string> bytes = output ? proto::encode_recording(recording) : std::string();
  std::string text = summary.get().value_or("");
  if (!bytes) {
    bytes = proto::encode_folding_if_needed(recording);
    text = summarize().value_or("");
  }
  const Status saved =
      !output ? Status()
              : bytes.and_then([&](const std::string& file) { return output->commit(file); });
  static_cast<void>(write_all(STDERR_FILENO, text, "the report"));
  const int status =
      tell_verdict(totals) ? command_status : arguments.error_exitcode.value_or(command_status);
  if (!saved) {
    failure(saved.error());
    return status != 0 ? status : kExitFailure;
  }
  if (output) tell(fmt::format("wrote {}; see more with `alloctrace report`", output->path()));
  return status;
}

}  // namespace alloctrace::cli

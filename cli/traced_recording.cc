// `alloctrace run`, unless memcheck runs the command.
#include <thread>

#include "cli/command_signals.h"
#include "cli/command_tracer.h"
#include "cli/recorded_command.h"
#include "os/ptrace_supervisor.h"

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

}  // namespace

Result<RecordedCommand> record_with_tracer(const RunArguments& arguments,
                                           os::Inheritance inheritance) {
  const auto tracer = CommandTracer::start(arguments);
  if (!tracer) return fail(tracer.error());
  inheritance.environment = (*tracer)->environment();

  Result<Traced> traced;
  std::thread([&] { traced = trace_command(**tracer, arguments, inheritance); }).join();
  if (!traced) return fail(traced.error());
  RecordedCommand recorded{.wait_status = traced->wait_status,
                           .exec_error = traced->exec_error,
                           .scans = std::move(traced->scans)};
  if (recorded.exec_error != 0) return recorded;
  recorded.recording =
      traced->capture->finish(traced->has_left_processes && arguments.waits_for_descendants
                                  ? proto::Recording::ENDING_STOPPED
                                  : proto::Recording::ENDING_TARGET_EXITED);
  set_fate_of_command(traced->pid, traced->wait_status, recorded.recording);
  return recorded;
}

}  // namespace alloctrace::cli

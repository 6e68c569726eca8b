#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "analysis/leaks/record_leaks.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/preload.h"
#include "cli/terminal.h"
#include "engine/engine.h"
#include "os/launch.h"
#include "os/ptrace_supervisor.h"
#include "proto/recording_file.h"
#include "sources/ebpf/ebpf_source.h"

namespace alloctrace::cli {
namespace {

constexpr std::array kForwardedSignals{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

std::atomic<pid_t> running_command = 0;

// The terminal's signals reach the command by themselves.
void forward_signal(int number, siginfo_t* info, void*) {
  const int saved = errno;
  const pid_t command = running_command;
  if (command != 0 && info->si_code != SI_KERNEL && info->si_pid != command) kill(command, number);
  errno = saved;
}

void handle_signals(const struct sigaction& action, const os::Inheritance& inheritance) {
  for (const int number : kForwardedSignals) {
    if (sigismember(&inheritance.ignored, number) != 1) sigaction(number, &action, nullptr);
  }
}

struct Traced {
  std::unique_ptr<engine::Capture> capture;
  int status = 0;  // as a shell gives it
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

Result<Traced> trace_command(engine::Engine& engine, const RunArguments& arguments,
                             const os::Inheritance& inheritance) {
  auto launch = os::Launch::prepare(arguments.command, inheritance);
  if (!launch) return fail(launch.error());
  engine::CaptureOptions options{.pid = launch->pid(),
                                 .sample_bytes = arguments.sample_bytes,
                                 .launches_command = true,
                                 .sampler_alone = arguments.sampler,
                                 .supervised = arguments.leaks};
  if (arguments.sampler && options.sample_bytes == 0) options.sample_bytes = kSamplerDefaultBytes;
  auto capture = engine.start(options);
  if (!capture) return fail(capture.error());

  leaks::Scans scans;
  leaks::ExitScans scanner([&](pid_t pid) { return heap_of(**capture, pid); }, scans);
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
  running_command = launch->pid();
  struct sigaction action {};
  action.sa_sigaction = forward_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  handle_signals(action, inheritance);
  launch->go();
  const int status = arguments.leaks ? supervisor.await_exit() : launch->await_exit();
  running_command = 0;
  return Traced{std::move(*capture),
                WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
                launch->exec_error(), std::move(scans)};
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
  const auto suppressions = leaks::read_suppressions(arguments.suppression_files);
  if (!suppressions) return failure(suppressions.error());
  os::Inheritance inheritance = os::Inheritance::current();
  if (arguments.sampler) {
    auto environment = environment_with_sampler(arguments.sample_bytes);
    if (!environment) return failure(environment.error());
    inheritance.environment = std::move(*environment);
  }
  std::signal(SIGCHLD, SIG_DFL);  // or the command's status would be thrown away
  std::signal(SIGPIPE, SIG_IGN);
  std::optional<OutputFile> output;
  if (arguments.output) {
    auto created = OutputFile::create(*arguments.output);
    if (!created) return failure(created.error());
    output = std::move(*created);
  }
  const auto engine = ebpf::create_engine(arguments.engine);
  if (!engine) return failure(engine.error());

  Result<Traced> traced;
  std::thread([&] { traced = trace_command(**engine, arguments, inheritance); }).join();
  if (!traced) return failure(traced.error());
  if (traced->exec_error != 0) {
    failure(system_error(traced->exec_error, "cannot run " + printable(arguments.command[0])));
    return traced->status;
  }

  proto::Recording recording = traced->capture->finish(proto::Recording::ENDING_TARGET_EXITED);
  leaks::LeakTotals totals;
  if (arguments.leaks) {
    totals = leaks::record_leaks(std::move(traced->scans), *suppressions, recording);
  }
  Status saved;
  if (output) {
    saved = proto::encode_recording(recording).and_then(
        [&](const std::string& bytes) { return output->commit(bytes); });
  }
  static_cast<void>(print_summary(recording, STDERR_FILENO));
  const int status =
      tell_verdict(totals) ? traced->status : arguments.error_exitcode.value_or(traced->status);
  if (!saved) {
    failure(saved.error());
    return status != 0 ? status : kExitFailure;
  }
  if (output) tell(fmt::format("wrote {}; see more with `alloctrace report`", output->path()));
  return status;
}

}  // namespace alloctrace::cli

#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/escort.h"
#include "cli/launch.h"
#include "cli/terminal.h"
#include "daemon/agent/engine.h"
#include "proto/recording_file.h"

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

void handle_signals(const struct sigaction& action, const Inheritance& inheritance) {
  for (const int number : kForwardedSignals) {
    if (sigismember(&inheritance.ignored, number) != 1) sigaction(number, &action, nullptr);
  }
}

struct Traced {
  std::unique_ptr<agent::Capture> capture;
  int status = 0;  // as a shell gives it
  int exec_error = 0;
};

Result<Traced> trace_command(agent::Engine& engine, const RunArguments& arguments,
                             const Inheritance& inheritance) {
  auto launch = Launch::prepare(arguments.command, inheritance);
  if (!launch) return fail(launch.error());
  auto capture = engine.start({launch->pid(), arguments.sample_bytes, true});
  if (!capture) return fail(capture.error());

  Escort escort(launch->pid(), [&](pid_t pid) { (*capture)->catch_up(pid); });
  running_command = launch->pid();
  struct sigaction action {};
  action.sa_sigaction = forward_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  handle_signals(action, inheritance);
  launch->go();
  const int status = escort.await_exit();
  running_command = 0;
  return Traced{std::move(*capture),
                WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
                launch->exec_error()};
}

}  // namespace

int run_command(const RunArguments& arguments) {
  const Inheritance inheritance = Inheritance::current();
  std::signal(SIGCHLD, SIG_DFL);  // or the command's status would be thrown away
  std::signal(SIGPIPE, SIG_IGN);
  std::optional<OutputFile> output;
  if (arguments.output) {
    auto created = OutputFile::create(*arguments.output);
    if (!created) return failure(created.error());
    output = std::move(*created);
  }
  const auto engine = agent::Engine::create(arguments.engine);
  if (!engine) return failure(engine.error());

  Result<Traced> traced;
  std::thread([&] { traced = trace_command(**engine, arguments, inheritance); }).join();
  if (!traced) return failure(traced.error());
  if (traced->exec_error != 0) {
    failure(system_error(traced->exec_error, "cannot run " + printable(arguments.command[0])));
    return traced->status;
  }

  const proto::Recording recording =
      traced->capture->finish(proto::Recording::ENDING_TARGET_EXITED);
  Status saved;
  if (output) {
    saved = proto::encode_recording(recording).and_then(
        [&](const std::string& bytes) { return output->commit(bytes); });
  }
  static_cast<void>(print_summary(recording, STDERR_FILENO));
  if (!saved) {
    failure(saved.error());
    return traced->status != 0 ? traced->status : kExitFailure;
  }
  if (output) tell(fmt::format("wrote {}; see more with `alloctrace report`", output->path()));
  return traced->status;
}

}  // namespace alloctrace::cli

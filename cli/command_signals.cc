#include "cli/command_signals.h"

#include <array>
#include <atomic>

#include "base/clock.h"

namespace alloctrace::cli {
namespace {

constexpr std::array kForwardedSignals{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

// An interactive command takes Ctrl-C in its stride, so an older one was not meant for the run.
constexpr uint64_t kTimeToObeyNs = 2'000'000'000;

std::atomic<pid_t> running_command = 0;
std::atomic<uint64_t> stop_holds_until_ns = 0;
uint64_t command_ended_ns = 0;

// The terminal's signals reach the command by themselves.
void forward_signal(int number, siginfo_t* info, void*) {
  const int saved = errno;
  const pid_t command = running_command;
  if (command != 0 && info->si_code != SI_KERNEL && info->si_pid != command) kill(command, number);
  if (number == SIGHUP || number == SIGTERM) stop_holds_until_ns = UINT64_MAX;
  if ((number == SIGINT || number == SIGQUIT) && stop_holds_until_ns != UINT64_MAX)
    stop_holds_until_ns = monotonic_ns() + kTimeToObeyNs;
  errno = saved;
}

}  // namespace

void forward_signals_to(pid_t command, const os::Inheritance& inheritance) {
  running_command = command;
  struct sigaction action {};
  action.sa_sigaction = forward_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : kForwardedSignals) {
    if (sigismember(&inheritance.ignored, number) != 1) sigaction(number, &action, nullptr);
  }
}

void note_command_ended() {
  running_command = 0;
  command_ended_ns = monotonic_ns();
}

bool is_asked_to_stop() { return stop_holds_until_ns > command_ended_ns; }

}  // namespace alloctrace::cli

#include "tests/e2e/attach/kill_at_step.h"

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <stdexcept>

namespace alloctrace::testing {
namespace {

constexpr int kSyscallTrap = SIGTRAP | 0x80;

// It has a process group of its own, by which to wait for its threads and for no other child.
pid_t start_stopped(const std::vector<std::string>& command) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  const pid_t pid = fork();
  if (pid == 0) {
    setpgid(0, 0);
    const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(nowhere, STDOUT_FILENO);
    dup2(nowhere, STDERR_FILENO);
    setenv("LSAN_OPTIONS", "detect_leaks=0", 1);  // LeakSanitizer fails under ptrace
    raise(SIGSTOP);
    execvp(argv[0], argv.data());
    _exit(127);
  }
  constexpr long kOptions =
      PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
  if (pid < 0 || waitpid(pid, nullptr, WUNTRACED) != pid ||
      ptrace(PTRACE_SEIZE, pid, 0L, kOptions) != 0) {
    throw std::runtime_error("cannot trace " + command[0]);
  }
  return pid;
}

bool is_entering_step(pid_t thread) {
  __ptrace_syscall_info call{};
  ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof call, &call);
  return call.op == PTRACE_SYSCALL_INFO_ENTRY &&
         (call.entry.nr == SYS_ptrace || call.entry.nr == SYS_pwrite64);
}

}  // namespace

int kill_at_step(const std::vector<std::string>& command, int step) {
  const pid_t pid = start_stopped(command);
  kill(pid, SIGCONT);
  for (;;) {
    int status = 0;
    const pid_t thread = waitpid(-pid, &status, __WALL);
    if (thread < 0) throw std::runtime_error("lost " + command[0]);
    if (!WIFSTOPPED(status)) {
      if (thread == pid) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (WSTOPSIG(status) == kSyscallTrap && is_entering_step(thread) && step-- == 0) {
      kill(pid, SIGKILL);
    } else {
      const bool is_signal = WSTOPSIG(status) != kSyscallTrap && status >> 16 == 0;
      ptrace(PTRACE_SYSCALL, thread, 0L, is_signal ? long{WSTOPSIG(status)} : 0L);
    }
  }
}

}  // namespace alloctrace::testing

#include "cli/escort.h"

#include <linux/audit.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/text.h"
#include "daemon/kernel/process.h"

namespace alloctrace::cli {
namespace {

constexpr std::array<std::string_view, 21> kWrappers{
    "sh",      "dash",   "bash",    "zsh",    "env",     "nice",    "nohup",
    "timeout", "stdbuf", "taskset", "chrt",   "numactl", "setsid",  "setpriv",
    "setarch", "chroot", "unshare", "ionice", "prlimit", "runuser", "sudo"};

void resume(__ptrace_request how, pid_t pid, int signal = 0) { ptrace(how, pid, 0L, long{signal}); }

__ptrace_syscall_info syscall_info(pid_t pid) {
  __ptrace_syscall_info info{};
  ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof info, &info);
  return info;
}

bool holds(const kernel::MappedCode& mapping, uint64_t address) {
  return mapping.start.value <= address && address < mapping.end.value;
}

bool is_stop_signal(int number) {
  return number == SIGSTOP || number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

}  // namespace

Escort::Escort(pid_t command, CatchUp catch_up)
    : command_(command), catch_up_(std::move(catch_up)) {
  ptrace(
      PTRACE_SEIZE, command, 0L,
      long{PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK});
}

int Escort::await_exit() {
  for (;;) {
    int status = 0;
    // The symbolizer's workers are other threads' children.
    const pid_t pid = waitpid(-1, &status, __WALL | __WNOTHREAD);
    if (pid < 0 && errno == EINTR) continue;
    if (pid < 0) return W_EXITCODE(1, 0);
    if (WIFSTOPPED(status)) {
      on_stop(pid, status);
    } else if (pid == command_) {
      return status;
    } else {
      tracees_.erase(pid);
    }
  }
}

void Escort::on_stop(pid_t pid, int status) {
  Tracee& tracee = tracees_[pid];
  const int event = status >> 16;
  const int signal = WSTOPSIG(status);
  if (event == PTRACE_EVENT_EXEC) {
    on_exec(pid, tracee);
  } else if (signal == (SIGTRAP | 0x80)) {
    on_syscall(pid, tracee);
  } else if (event == PTRACE_EVENT_STOP && is_stop_signal(signal)) {
    resume(PTRACE_LISTEN, pid);  // job control: it stays stopped until SIGCONT
  } else {
    resume(tracee.loading ? PTRACE_SYSCALL : PTRACE_CONT, pid, event == 0 ? signal : 0);
  }
}

void Escort::on_exec(pid_t pid, Tracee& tracee) {
  catch_up_(pid);
  const std::string executable = kernel::read_executable(pid);
  tracee = {.is_wrapper = std::ranges::count(kWrappers, base_name(executable)) != 0};
  const __ptrace_syscall_info info = syscall_info(pid);
  for (const auto& mapping :
       kernel::read_mapped_code(pid).value_or(std::vector<kernel::MappedCode>())) {
    const std::string_view name = base_name(mapping.path);
    const bool is_loader = printable(mapping.path) != executable || name.starts_with("ld-");
    if (holds(mapping, info.instruction_pointer) && is_loader && info.arch == AUDIT_ARCH_X86_64) {
      tracee.loader = mapping;
      tracee.loading = true;
    }
  }
  if (tracee.loading) {
    resume(PTRACE_SYSCALL, pid);
  } else {
    finish_loading(pid, tracee);
  }
}

void Escort::on_syscall(pid_t pid, Tracee& tracee) {
  const __ptrace_syscall_info info = syscall_info(pid);
  if (info.op == PTRACE_SYSCALL_INFO_ENTRY) {
    // A loader makes relocated data read-only when everything has been mapped.
    const uint64_t protection = info.entry.args[2];
    if (!holds(tracee.loader, info.instruction_pointer) ||
        (info.entry.nr == SYS_mprotect && protection == PROT_READ)) {
      finish_loading(pid, tracee);
      return;
    }
    tracee.mapping_code = info.entry.nr == SYS_mmap && (protection & PROT_EXEC) != 0;
  } else if (std::exchange(tracee.mapping_code, false)) {
    catch_up_(pid);
  }
  resume(PTRACE_SYSCALL, pid);
}

void Escort::finish_loading(pid_t pid, Tracee& tracee) {
  tracee.loading = false;
  resume(tracee.is_wrapper ? PTRACE_CONT : PTRACE_DETACH, pid);
  if (!tracee.is_wrapper) tracees_.erase(pid);
}

}  // namespace alloctrace::cli

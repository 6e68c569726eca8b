#include "os/ptrace_supervisor.h"

#include <linux/audit.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/task_thread.h"
#include "base/text.h"
#include "os/continue_timer.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

void resume(__ptrace_request how, pid_t pid, int signal = 0) { ptrace(how, pid, 0L, long{signal}); }

__ptrace_syscall_info syscall_info(pid_t pid) {
  __ptrace_syscall_info info{};
  ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof info, &info);
  return info;
}

// A task's ID or a wait status, according to the event; 0 if the tracee has been killed.
int event_message(pid_t pid) {
  unsigned long message = 0;
  ptrace(PTRACE_GETEVENTMSG, pid, 0L, &message);
  return static_cast<int>(message);
}

bool holds(const MappedCode& mapping, uint64_t address) {
  return mapping.start.value <= address && address < mapping.end.value;
}

bool is_unreaped(pid_t task) {
  siginfo_t info{};
  return waitid(P_PID, task, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

bool is_stop_signal(int number) {
  return number == SIGSTOP || number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

}  // namespace

PtraceSupervisor::PtraceSupervisor(pid_t command, CatchUp catch_up, Observer& observer)
    : command_(command), catch_up_(std::move(catch_up)), observer_(observer) {}

Status PtraceSupervisor::attach() {
  const long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                       PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXIT;
  if (ptrace(PTRACE_SEIZE, command_, 0L, options) != 0) {
    return fail_errno("cannot attach to the command with ptrace");
  }
  tracees_.try_emplace(command_);
  renewer_ = start_quiet_thread("renewer", [ended = ending_.get_future().share()] {
    ContinueTimer timer;
    while (timer.renew() &&
           ended.wait_for(ContinueTimer::kRenewalPeriod) != std::future_status::ready) {
    }
  });
  return {};
}

PtraceSupervisor::~PtraceSupervisor() {
  ending_.set_value();
  if (renewer_.joinable()) renewer_.join();
}

// The symbolizer's workers are other threads' children.
int PtraceSupervisor::await_exit() {
  for (;;) {
    int status = 0;
    const pid_t pid = waitpid(-1, &status, __WALL | __WNOTHREAD);
    if (pid < 0 && errno == EINTR) continue;
    if (pid < 0) return W_EXITCODE(1, 0);
    on_change(pid, status);
    if (pid == command_ && !WIFSTOPPED(status)) return status;
  }
}

bool PtraceSupervisor::serve_one_stop() {
  int status = 0;
  const pid_t pid = waitpid(-1, &status, __WALL | __WNOTHREAD | WNOHANG);
  if (pid > 0) on_change(pid, status);
  return pid > 0;
}

void PtraceSupervisor::on_change(pid_t pid, int status) {
  if (WIFSTOPPED(status)) return on_stop(pid, status);
  tracees_.erase(pid);
  observer_.on_gone(pid);
}

// A new task's first stop and its maker's may be reported in either order.
PtraceSupervisor::Tracee& PtraceSupervisor::find_or_add(pid_t task) {
  const auto [entry, added] = tracees_.try_emplace(task);
  if (added) observer_.on_new_task(task);
  return entry->second;
}

void PtraceSupervisor::on_stop(pid_t pid, int status) {
  Tracee& tracee = find_or_add(pid);
  const int event = status >> 16;
  const int signal = WSTOPSIG(status);
  if (event == PTRACE_EVENT_EXIT) {
    observer_.on_exiting(pid, event_message(pid));
  } else if (event == PTRACE_EVENT_FORK) {
    const pid_t child = event_message(pid);
    if (child != 0 && is_unreaped(child)) find_or_add(child);
  }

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

void PtraceSupervisor::on_exec(pid_t pid, Tracee& tracee) {
  // A thread that execs takes the main thread's ID, and its own is never heard of again.
  if (const pid_t former = event_message(pid); former != pid) tracees_.erase(former);
  observer_.on_exec(pid);
  if (!catch_up_(pid)) return let_go(pid);
  const std::string executable = read_executable(pid);
  tracee = {};
  const __ptrace_syscall_info info = syscall_info(pid);
  for (const auto& mapping : read_mapped_code(pid).value_or(std::vector<MappedCode>())) {
    const std::string_view name = base_name(mapping.path);
    const bool is_loader = printable(mapping.path) != executable || name.starts_with("ld-");
    if (holds(mapping, info.instruction_pointer) && is_loader && info.arch == AUDIT_ARCH_X86_64) {
      tracee.loader = mapping;
      tracee.loading = true;
    }
  }
  resume(tracee.loading ? PTRACE_SYSCALL : PTRACE_CONT, pid);
}

void PtraceSupervisor::let_go(pid_t pid) {
  observer_.on_let_go(pid);
  tracees_.erase(pid);
  resume(PTRACE_DETACH, pid);
}

void PtraceSupervisor::on_syscall(pid_t pid, Tracee& tracee) {
  const __ptrace_syscall_info info = syscall_info(pid);
  if (info.op == PTRACE_SYSCALL_INFO_ENTRY) {
    // A loader makes relocated data read-only when everything has been mapped.
    const uint64_t protection = info.entry.args[2];
    if (!holds(tracee.loader, info.instruction_pointer) ||
        (info.entry.nr == SYS_mprotect && protection == PROT_READ)) {
      tracee.loading = false;
      return resume(PTRACE_CONT, pid);
    }
    tracee.mapping_code = info.entry.nr == SYS_mmap && (protection & PROT_EXEC) != 0;
  } else if (std::exchange(tracee.mapping_code, false) && !catch_up_(pid)) {
    return let_go(pid);
  }
  resume(PTRACE_SYSCALL, pid);
}

}  // namespace alloctrace::os

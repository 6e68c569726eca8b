#include "cli/recorded_command.h"

#include <sys/wait.h>

#include "base/units.h"
#include "cli/terminal.h"
#include "os/process.h"

namespace alloctrace::cli {

void announce_wait(const std::vector<pid_t>& running) {
  const std::string name = os::read_status(running[0]).value_or(os::ProcessStatus{"?"}).name;
  tell(fmt::format(
      "the command has ended; waiting for {} (PID {}){}, which it left running. Ctrl-C saves the "
      "recording now.",
      name, running[0],
      running.size() > 1 ? fmt::format(" and {} more", format_count(running.size() - 1)) : ""));
}

void set_fate_of_command(pid_t pid, int wait_status, proto::Recording& recording) {
  for (proto::Process& process : *recording.mutable_processes()) {
    if (process.pid() != static_cast<uint32_t>(pid) ||
        process.fate() == proto::Process::FATE_REPLACED) {
      continue;
    }
    if (process.fate() != proto::Process::FATE_ENDED) return;
    process.set_fate(WIFSIGNALED(wait_status) ? proto::Process::FATE_KILLED
                                              : proto::Process::FATE_EXITED);
    process.set_signal(WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0);
    process.set_exit_code(WIFSIGNALED(wait_status) ? 0 : WEXITSTATUS(wait_status));
    return;
  }
}

}  // namespace alloctrace::cli

#include "os/pinned_process.h"

#include <poll.h>
#include <sys/syscall.h>

#include "os/proc_text.h"

namespace alloctrace::os {
namespace {

// 0 if there is none.
pid_t status_field(pid_t pid, std::string_view key) {
  return static_cast<pid_t>(Fields(read_proc_file(pid, "status")).number(key));
}

}  // namespace

Result<PinnedProcess> PinnedProcess::open(pid_t pid) {
  UniqueFd fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!fd) {
    const int code = errno;
    if (const pid_t leader = status_field(pid, "Tgid"); leader != 0 && leader != pid) {
      return fail(ErrorKind::kInvalid, "{} is a thread of process {}; give that PID", pid, leader);
    }
    if (code == ESRCH || code == EINVAL || code == ENOENT) {
      return fail(ErrorKind::kNotFound, "no such process: {}", pid);
    }
    return fail(system_error(code, fmt::format("cannot open process {}", pid)));
  }
  PinnedProcess process(pid, std::move(fd));
  if (process.ended()) return fail(ErrorKind::kNotFound, "process {} has already ended", pid);
  return process;
}

bool PinnedProcess::ended() const {
  pollfd request{.fd = fd_.get(), .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&request, 1, 0)) != 0;
}

std::optional<PinnedProcess> PinnedProcess::parent() const {
  // A child is handed on before its parent's PID is freed. So if it names the same parent before
  // and after that PID is pinned, the pinned process is its parent.
  for (pid_t named = status_field(pid_, "PPid"); named != 0;) {
    auto pinned = open(named);
    const pid_t named_again = status_field(pid_, "PPid");
    if (ended()) break;
    if (named_again == named) return pinned ? std::optional(*std::move(pinned)) : std::nullopt;
    named = named_again;
  }
  return {};
}

bool PinnedProcess::descends_from(const PinnedProcess& ancestor) const {
  if (pid_ == ancestor.pid_) return !ancestor.ended();
  for (auto above = parent(); above; above = above->parent()) {
    if (above->pid_ == ancestor.pid_) return !ancestor.ended();
  }
  return false;
}

}  // namespace alloctrace::os

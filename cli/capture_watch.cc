#include "cli/capture_watch.h"

#include <poll.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>

#include "base/files.h"
#include "base/units.h"
#include "cli/terminal.h"

namespace alloctrace::cli {

CaptureWatch::CaptureWatch() : on_terminal_(isatty(STDERR_FILENO) != 0) {
  sigset_t endings;
  sigemptyset(&endings);
  sigaddset(&endings, SIGINT);
  sigaddset(&endings, SIGTERM);
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&endings, SIGHUP);  // not under nohup
  sigprocmask(SIG_BLOCK, &endings, nullptr);
  signals_.reset(signalfd(-1, &endings, SFD_CLOEXEC));
  std::signal(SIGPIPE, SIG_IGN);
}

void CaptureWatch::announce(const std::string& name, const std::vector<pid_t>& pids,
                            std::optional<std::chrono::nanoseconds> duration,
                            bool by_daemon) const {
  const std::string line = fmt::format(
      "Capturing {} (PID {}){}{}{}; Ctrl-C ends it.\n", name, pids[0],
      pids.size() > 1 ? fmt::format(" and {} more", pids.size() - 1) : "",
      duration ? " for " + format_duration(static_cast<uint64_t>(duration->count())) : "",
      by_daemon ? " through the daemon" : "");
  static_cast<void>(write_all(STDERR_FILENO, line, "stderr"));
}

CaptureWatch::Woke CaptureWatch::wait(std::chrono::nanoseconds at_most, int target_fd) const {
  std::array<pollfd, 2> fds{{{signals_.get(), POLLIN, 0}, {target_fd, POLLIN, 0}}};
  const auto ns = std::max<int64_t>(at_most.count(), 0);
  const timespec timeout{ns / 1'000'000'000, ns % 1'000'000'000};
  ppoll(fds.data(), fds.size(), &timeout, nullptr);
  return fds[1].revents != 0 ? Woke::kTarget : fds[0].revents != 0 ? Woke::kSignal : Woke::kTime;
}

void CaptureWatch::show(const engine::CaptureProgress& progress) {
  if (progress.has_begun_sampling && !std::exchange(has_told_of_sampling_, true)) {
    show("");
    tell(
        "recording every call costs too much, so the capture goes on by sampling; --max-slowdown "
        "allows more");
  }
  show(fmt::format(
      "{}   {} allocations   {} live   {} mapped   cost {}{}", format_duration(progress.elapsed_ns),
      format_count(progress.allocations), format_bytes(progress.live_bytes),
      format_bytes(progress.mapped_bytes), format_slowdown(progress.slowdown),
      progress.lost_events != 0 ? "   " + format_count(progress.lost_events) + " LOST" : ""));
}

void CaptureWatch::show(const std::string& line) const {
  if (!on_terminal_) return;
  const std::string fitted = line.substr(0, columns_of(STDERR_FILENO) - 1);
  static_cast<void>(write_all(STDERR_FILENO, "\r\x1b[K" + fitted, "stderr"));
}

}  // namespace alloctrace::cli

#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/unique_fd.h"
#include "engine/engine.h"

namespace alloctrace::cli {

// The user's side of a running capture: a progress line on a terminal, and Ctrl-C.
class CaptureWatch {
 public:
  enum class Woke { kTime, kSignal, kTarget };

  // From here on SIGINT, SIGTERM and SIGHUP wait to be asked for. Create it before any thread.
  CaptureWatch();

  void announce(const std::string& name, pid_t pid,
                std::optional<std::chrono::nanoseconds> duration, bool by_daemon) const;
  Woke wait(std::chrono::nanoseconds at_most, int target_fd = -1) const;

  bool shows_progress() const { return on_terminal_; }
  void show(const engine::CaptureProgress& progress) const;
  void show(const std::string& line) const;

 private:
  UniqueFd signals_;
  bool on_terminal_;
};

}  // namespace alloctrace::cli

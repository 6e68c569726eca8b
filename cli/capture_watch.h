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

  void announce(const std::string& name, const std::vector<pid_t>& pids,
                std::optional<std::chrono::nanoseconds> duration, bool by_daemon) const;
  Woke wait(std::chrono::nanoseconds at_most, int target_fd = -1) const;

  void show(const engine::CaptureProgress& progress);
  void show(const std::string& line) const;

 private:
  UniqueFd signals_;
  bool on_terminal_;
  bool has_told_of_sampling_ = false;
};

}  // namespace alloctrace::cli

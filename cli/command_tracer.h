#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/preload.h"
#include "engine/engine.h"
#include "sources/shm/recorder_server.h"

namespace alloctrace::cli {

// The event sources of one `alloctrace run`: BPF where it can be had, and recorders unless they are
// not wanted.
class CommandTracer {
 public:
  static Result<std::unique_ptr<CommandTracer>> start(const RunArguments& arguments);

  // In place of this process's own; nothing if the command needs no library.
  const std::optional<std::vector<std::string>>& environment() const { return environment_; }

  // `pid` waits to exec the command.
  Result<std::unique_ptr<engine::Capture>> begin_capture(pid_t pid);

  // The command's processes that have not ended.
  std::vector<pid_t> running_processes() const;
  // Whether a process that has ended may have left a child that is not among those yet.
  bool awaits_children() const;

  // Call it before the capture is finished.
  void list_missing_processes();

 private:
  explicit CommandTracer(const RunArguments& arguments) : arguments_(arguments) {}

  Status open_engine(engine::EngineOptions options);
  Status open_unprivileged_engine(engine::EngineOptions options, const Error& bpf_error);

  const RunArguments& arguments_;
  PreloadedLibrary library_;
  uint64_t sample_bytes_ = 0;
  program_kind program_kind_ = PROGRAM_DYNAMIC;
  std::optional<std::vector<std::string>> environment_;
  std::unique_ptr<engine::Engine> engine_;
  std::unique_ptr<shm::ProcessTracker> tracker_;
  std::unique_ptr<shm::RecorderServer> recorders_;  // null if there are to be none
};

}  // namespace alloctrace::cli

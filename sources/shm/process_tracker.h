#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "abi/preload.h"
#include "engine/event_source.h"

namespace alloctrace::shm {

// Follows a run's processes from start to end. Any thread may call it.
class ProcessTracker {
 public:
  virtual ~ProcessTracker() = default;

  // The image that a process runs, which has just come out of an exec or a fork and now waits.
  // Nothing for one that cannot be followed.
  virtual std::optional<model::ImageId> image_after_exec(pid_t pid) = 0;
  virtual std::optional<model::ImageId> image_after_fork(pid_t pid, model::ImageId parent) = 0;

  // What recorders tell of the programs that their processes start.
  enum class Told { kBeforeExec, kAfterSpawn };
  virtual void expect_program(pid_t pid, std::string name, program_kind kind, Told when) = 0;
  virtual void cancel_program(pid_t pid) = 0;

  // Puts the programs that have not connected by now into the recording.
  virtual void list_silent_programs() = 0;

  // The process is about to exit, and its RSS will go with it.
  virtual void read_memory(pid_t pid) = 0;
};

// BPF sees every fork, exec and exit for itself.
class KernelProcessTracker final : public ProcessTracker {
 public:
  explicit KernelProcessTracker(const engine::EventSource& source) : source_(source) {}

  std::optional<model::ImageId> image_after_exec(pid_t pid) override {
    const auto process = source_.find_process(pid);
    if (!process || process->pid != static_cast<uint32_t>(pid)) return std::nullopt;
    return process->image;
  }
  std::optional<model::ImageId> image_after_fork(pid_t pid, model::ImageId) override {
    return image_after_exec(pid);
  }
  void expect_program(pid_t, std::string, program_kind, Told) override {}
  void cancel_program(pid_t) override {}
  void list_silent_programs() override {}
  void read_memory(pid_t) override {}

 private:
  const engine::EventSource& source_;
};

}  // namespace alloctrace::shm

#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "sources/shm/process_tracker.h"
#include "sources/shm/unprivileged_source.h"

namespace alloctrace::shm {

// Follows a run's processes without BPF. An image starts when its recorder connects, and ends at
// the next such exec or when its pidfd says so. A program that was announced and never connects
// gets an image too, whose allocator is listed as not covered. Each one's anonymous RSS is read now
// and then, as the only check on its heap figures.
class ProcessWatch final : public ProcessTracker {
 public:
  static Result<std::unique_ptr<ProcessWatch>> start(engine::Engine& engine,
                                                     UnprivilegedSource& source);
  ~ProcessWatch() override;

  std::optional<model::ImageId> image_after_exec(pid_t pid) override;
  std::optional<model::ImageId> image_after_fork(pid_t pid, model::ImageId parent) override;
  void expect_program(pid_t pid, std::string name, program_kind kind, Told when) override;
  void cancel_program(pid_t pid) override;
  void list_silent_programs() override;
  void read_memory(pid_t pid) override;

 private:
  struct Program {
    std::string name;
    program_kind kind = PROGRAM_DYNAMIC;
    uint64_t start_ns = 0;
    pid_t parent_pid = 0;
  };

  struct Process {
    UniqueFd pidfd;
    model::ImageId image = 0;  // 0 before its first
    std::optional<Program> expected;
    bool was_announced = false;
    std::optional<uint64_t> first_anonymous_bytes;
    uint64_t stack_bytes = 0;
    uint64_t growth_at_stacks = 0;  // when those were read
    uint64_t exit_ns = 0;           // when it said that it was about to exit
  };

  ProcessWatch(engine::Engine& engine, UnprivilegedSource& source);

  Process* find_or_add(pid_t pid);
  model::ImageId replace_image(pid_t pid, Process& process, process_event start);
  void list_silent_program(pid_t pid, Process& process);
  void read_memory(pid_t pid, Process& process);
  void end_process(pid_t pid);
  void await_ends();

  engine::Engine& engine_;
  UnprivilegedSource& source_;
  std::mutex mutex_;
  std::map<pid_t, Process> processes_;
  // When those ended that were not announced. posix_spawn's caller may be that slow.
  std::map<pid_t, uint64_t> ended_unannounced_ns_;
  UniqueFd ends_;  // an epoll set of the pidfds and `stop_`
  UniqueFd stop_;
  std::thread thread_;
};

// The tracker must be destroyed first.
struct UnprivilegedEngine {
  std::unique_ptr<engine::Engine> engine;
  std::unique_ptr<ProcessTracker> tracker;
};
Result<UnprivilegedEngine> open_unprivileged_engine(const engine::EngineOptions& options);

}  // namespace alloctrace::shm

#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/event_source.h"
#include "engine/options.h"
#include "model/profile.h"

namespace alloctrace::engine {

class Engine;
class Pipeline;
class UnwindTableLoader;

struct CaptureProgress {
  uint64_t elapsed_ns = 0;
  uint64_t allocations = 0;
  uint64_t live_bytes = 0;
  uint64_t mapped_bytes = 0;
  uint64_t lost_events = 0;
};

struct LiveBlock {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint32_t stack = 0;  // as in the capture's recording
};

// One window on a process. Any thread may call it. It must not outlive its engine. Destroying it
// detaches its probes.
class Capture {
 public:
  // For Engine::start().
  static Result<std::unique_ptr<Capture>> start(Engine& engine, std::mutex& control,
                                                const CaptureOptions& options);
  ~Capture();

  // The target's name when the capture began.
  std::string process_name() const { return name_; }

  // Readable once the target has ended or the capture is over budget, which is the owner's cue to
  // call finish().
  int target_fd() const { return ended_.get(); }
  bool over_budget() const { return over_budget_; }

  CaptureProgress progress();

  // Everything so far, named; the capture goes on. Naming may take seconds.
  proto::Recording read();

  // Closes the window at once, detaches the probes and names the result. Call it once, last.
  proto::Recording finish(proto::Recording::Ending ending);

  // For a process that is stopped and has run no code but its loader's since its exec: returns
  // when all that it has mapped has its probes and unwind tables.
  void catch_up(pid_t pid);

  // Whether the process has loaded a debugger, a tracer or a sanitizer, which a ptracer would
  // hinder.
  bool needs_ptrace(pid_t pid);

  // The heap of a process that is stopped, in no order. Blocks of a user's pool are left out.
  std::vector<LiveBlock> live_blocks(pid_t pid);

 private:
  Capture(Engine& engine, std::mutex& control, const CaptureOptions& options, UniqueFd pidfd);

  uint32_t pid() const { return static_cast<uint32_t>(options_.pid); }
  Status begin();
  Status watch_for_end();
  Status prepare_target();
  Status open_window(model::InitialProcessState process);
  void scan_pagemaps();
  void detach_probes_early();
  model::Snapshot snapshot(proto::Recording::Ending ending);
  void close();

  Engine& engine_;
  Pipeline& pipeline_;
  UnwindTableLoader& tables_;
  std::mutex& control_;  // held while a capture starts or is taken down
  const CaptureOptions options_;
  const UniqueFd pidfd_;
  std::string name_;
  uint64_t start_unix_ns_ = 0;
  UniqueFd alarm_;  // an eventfd
  UniqueFd ended_;  // an epoll set of that and the pidfd
  Subscription events_;
  bool closed_ = false;
  std::optional<uint64_t> config_ticket_;
  std::atomic<bool> over_budget_ = false;
  Subscription following_;
  model::Profile* profile_ = nullptr;  // the ingest thread's; null once closed
};

}  // namespace alloctrace::engine

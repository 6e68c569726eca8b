#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "engine/capture_target.h"
#include "engine/options.h"
#include "model/profile.h"

namespace alloctrace::engine {

class Engine;
class Pipeline;

struct CaptureProgress {
  uint64_t elapsed_ns = 0;
  uint64_t allocations = 0;
  uint64_t live_bytes = 0;
  uint64_t mapped_bytes = 0;
  uint64_t lost_events = 0;
  double slowdown = 1;  // lately, of the process that it slows most
  bool has_begun_sampling = false;
};

struct LiveBlock {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint32_t stack = 0;  // as in the capture's recording
};

// One window on some processes. Any thread may call it. It must not outlive its engine. Destroying
// it takes its hooks and probes out.
class Capture {
 public:
  // For Engine::start().
  static Result<std::unique_ptr<Capture>> start(Engine& engine, std::mutex& control,
                                                const CaptureOptions& options);
  ~Capture();

  // The first target's name when the capture began.
  std::string process_name() const { return name_; }

  // Readable once every target has ended or the capture is over budget, which is the owner's cue to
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
  // What its jemalloc has mapped. Empty without BPF.
  std::vector<AddressRange> jemalloc_memory(pid_t pid);

 private:
  using Target = std::shared_ptr<CaptureTarget>;

  Capture(Engine& engine, std::mutex& control, CaptureOptions options);

  Status begin();
  std::vector<pid_t> first_pids() const;
  Result<Target> open_target(pid_t pid, CaptureTarget::Followed followed);
  Status add_targets(const std::vector<Target>& opened);
  std::vector<Target> targets() const;
  void raise_alarm(bool is_over_budget);
  void repeat(const char* name, std::chrono::milliseconds period, std::function<void()> task);
  void stop_threads();
  void follow_processes();
  void add_unseen_children(const std::set<pid_t>& known);
  void scan_pagemaps();
  model::Snapshot snapshot(proto::Recording::Ending ending);
  void close();

  Engine& engine_;
  Pipeline& pipeline_;
  std::mutex& control_;  // held while a capture starts or is taken down
  const CaptureOptions options_;
  std::string name_;
  uint64_t start_unix_ns_ = 0;
  UniqueFd alarm_;  // an eventfd
  UniqueFd ended_;  // an epoll set of that and, if there can be only one target, its pidfd
  Subscription events_;
  bool closed_ = false;
  std::atomic<bool> over_budget_ = false;
  model::Profile* profile_ = nullptr;  // the ingest thread's; null once closed

  mutable std::mutex targets_mutex_;
  std::vector<Target> targets_;
  std::set<pid_t> young_children_;  // the following thread's
  uint64_t child_listings_ = 0;
  bool is_calibrated_ = false;
  std::atomic<uint64_t> probe_hit_ns_ = 2500;  // until then

  UniqueFd stop_;  // an eventfd
  std::vector<std::thread> threads_;
};

}  // namespace alloctrace::engine

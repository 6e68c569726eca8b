#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "engine/deaths/death_watch.h"
#include "engine/options.h"
#include "proto/recording.pb.h"

namespace alloctrace::engine {

class Pipeline;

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

struct EngineStatus {
  uint64_t events = 0;           // taken in since the start
  uint64_t deferred_stacks = 0;  // finished by the daemon because BPF had no rules yet
  uint64_t lost_events = 0;
  uint64_t lost_processes = 0;
  uint64_t lost_side_band_records = 0;
  uint64_t traced_processes = 0;
  uint64_t files_parsed = 0;
  bool return_probes = true;  // false where the kernel's would kill a process under seccomp
};

// One window on a process. Any thread may call it. It must not outlive its engine. Destroying it
// takes its probes out.
class Capture {
 public:
  virtual ~Capture() = default;

  // The target's name when the capture began.
  virtual std::string process_name() const = 0;

  // Readable once the target has ended or the capture is over budget, which is the owner's cue to
  // call finish().
  virtual int target_fd() const = 0;
  virtual bool over_budget() const = 0;

  virtual CaptureProgress progress() = 0;

  // Everything so far, named; the capture goes on. Naming may take seconds.
  virtual proto::Recording read() = 0;

  // Closes the window at once, takes the probes out and names the result. Call it once, last.
  virtual proto::Recording finish(proto::Recording::Ending ending) = 0;

  // For a process that is being held and has run no code but its loader's since its exec: returns
  // when all that it has mapped has its probes and unwind tables.
  virtual void catch_up(pid_t pid) = 0;

  // The heap of a process that is being held, in no order. Blocks of a user's pool are left out.
  virtual std::vector<LiveBlock> live_blocks(pid_t pid) = 0;
};

// The BPF programs, and the threads that turn their events into recordings. Any thread may call
// it. While there is no capture, nothing is attached to the kernel.
class Engine {
 public:
  // Checks the machine as `alloctrace doctor` does, and loads the programs.
  static Result<std::unique_ptr<Engine>> create(const EngineOptions& options);
  ~Engine();

  // Returns when the probes are in. Errors: kNotFound for no such process, kInvalid for a kernel
  // thread, a thread's ID or the tracer itself. A process with no supported allocator is no error:
  // its recording says so and holds its mappings.
  Result<std::unique_ptr<Capture>> start(const CaptureOptions& options);

  Pipeline& pipeline() { return *pipeline_; }

  EngineStatus status();
  DeathWatch& deaths();

  // The BPF map of traced processes (struct traced_process by PID), for other programs to share.
  int process_map_fd() const;

  // The kernel's word on which program `pid` runs: it changes at each exec. 0 if it is not traced.
  uint32_t image_of(pid_t pid) const;

 private:
  explicit Engine(std::unique_ptr<Pipeline> pipeline);

  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace alloctrace::engine

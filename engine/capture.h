#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "proto/recording.pb.h"

namespace alloctrace::engine {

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

  // Closes the window at once, detaches the probes and names the result. Call it once, last.
  virtual proto::Recording finish(proto::Recording::Ending ending) = 0;

  // For a process that is stopped and has run no code but its loader's since its exec: returns
  // when all that it has mapped has its probes and unwind tables.
  virtual void catch_up(pid_t pid) = 0;

  // Whether the process has loaded a debugger, a tracer or a sanitizer, which a ptracer would
  // hinder.
  virtual bool needs_ptrace(pid_t pid) = 0;

  // The heap of a process that is stopped, in no order. Blocks of a user's pool are left out.
  virtual std::vector<LiveBlock> live_blocks(pid_t pid) = 0;
};

}  // namespace alloctrace::engine

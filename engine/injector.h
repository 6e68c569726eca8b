// Puts the recorder or the sampler into a process that is already running (see abi/injected.h).
#pragma once

#include <sys/types.h>

#include <memory>
#include <vector>

#include "base/result.h"
#include "model/events.h"

namespace alloctrace::engine {

// One capture's share in a process's recorder. The last to go takes the hooks out, unless the
// sampler needs them. Any thread may call it.
class InjectedRecorder {
 public:
  enum class State { kRecording, kGaveUp, kImageGone };

  // Sums since it began.
  struct Cost {
    uint64_t added_ns = 0;   // of the process's CPU time
    uint64_t waited_ns = 0;  // for the tracer to make room
    uint64_t records = 0;
  };

  virtual ~InjectedRecorder() = default;

  // Once the model watches the image.
  virtual void begin(model::ImageId image) = 0;

  // The mean bytes between the blocks that it chooses. Unless someone wants every call, it sends
  // only those.
  virtual uint32_t interval() const = 0;
  virtual void want_every_call(bool wanted) = 0;

  // Those that it has not returned before. One that was loaded after the hooks went in is not
  // covered.
  virtual std::vector<proto::Allocator> take_allocators() = 0;

  virtual State state() = 0;
  virtual Cost cost() = 0;
};

// An error's message is a clause that says why not, such as "it has a shadow stack".
class Injector {
 public:
  // Probes and hooks cannot be in one allocator, and the agent's probes hold its heap profile.
  enum class WhereProbed { kDecline, kDisplace };

  virtual ~Injector() = default;

  // `interval` holds unless the process is being recorded already.
  virtual Result<std::unique_ptr<InjectedRecorder>> record(pid_t pid, uint32_t interval,
                                                           WhereProbed where_probed) = 0;

  // Where there is no BPF, these have the engine told of a watched process's end and of its exec.
  virtual void note_process(pid_t pid) = 0;
  virtual void note_exec(pid_t pid) = 0;

  // The sampler stays after this process has gone. Both return false if nothing had to change.
  virtual Result<bool> attach_sampler(pid_t pid, uint32_t interval) = 0;
  virtual Result<bool> detach_sampler(pid_t pid) = 0;
};

}  // namespace alloctrace::engine

#pragma once

#include <memory>

#include "engine/injected_copies.h"
#include "os/stopped_process.h"
#include "sources/shm/attach/hook_target.h"
#include "sources/shm/attach/trampoline.h"
#include "sources/shm/shared_memory.h"

namespace alloctrace::shm {

// Changes what is injected into a process. The tracer may be killed between any two steps, so they
// come in an order that keeps the process sound: code, then the list of jumps, then the jumps, and
// last the word that makes the hooks act.
class HookInstaller {
 public:
  struct Recorder {
    SharedMemory<injected_region> shared;
    RuntimeAddress base;
    uint32_t ring_number = 0;
    bool has_pymalloc = false;
  };

  // It reads the process's maps, so make it before the stop.
  explicit HookInstaller(const HookTarget& target);

  const std::vector<engine::InjectedCopy>& copies() const { return copies_; }

  // While one thread is stopped. The first maps this release's code unless it is there, and writes
  // the trampolines. The second is for a recorder.
  Status prepare(os::StoppedProcess& process);
  Status map_region(os::StoppedProcess& process);

  // The rest is for when all are stopped.

  // Puts in the jumps that are missing. Those of other releases come out, and their sampler's
  // interval passes to this one's.
  Status put_in_jumps(os::StoppedProcess& process);
  // False if it was on already, with that interval.
  Result<bool> start_sampler(uint32_t interval);
  // The recorder then waits for its state to become SESSION_RECORDING.
  Result<Recorder> set_up_recorder(os::StoppedProcess& process, uint32_t interval);

 private:
  struct Hook {
    const HookedFile* file;
    const symbolizer::Prologue* prologue;
    Trampoline trampoline;
  };

  Status map_code(os::StoppedProcess& process);
  Result<RuntimeAddress> area_near(os::StoppedProcess& process, RuntimeAddress address);
  Status add_hooks(os::StoppedProcess& process, const HookedFile& file);
  Result<std::vector<const Hook*>> find_missing_jumps() const;
  Status save_hooks() const;
  Status save_session_and_header() const;
  RuntimeAddress address_of(int32_t place) const;

  const HookTarget& target_;
  std::vector<engine::InjectedCopy> copies_;
  std::vector<AddressRange> gaps_;     // in the address space, that nothing is meant to grow into
  std::vector<AddressRange> regions_;  // of earlier recorders
  RuntimeAddress base_;
  std::unique_ptr<injected_header> header_ = std::make_unique<injected_header>();
  std::unique_ptr<injected_state> state_ = std::make_unique<injected_state>();
  std::vector<Hook> hooks_;
  bool has_added_jumps_ = false;
  bool has_pymalloc_ = false;
  RuntimeAddress region_address_;
  SharedMemory<injected_region> region_;
};

// Takes out the jumps of each copy that neither a sampler nor a live recorder is using. Returns
// whether there were any. The process is stopped only then.
Result<bool> remove_unused_hooks(pid_t pid);

}  // namespace alloctrace::shm

#pragma once

#include <vector>

#include "engine/engine.h"
#include "engine/probes/hook_plan.h"
#include "os/process_memory.h"

namespace alloctrace::shm {

// An allocator's file, as one process has it mapped.
struct HookedFile {
  engine::ModuleRef module;
  uint64_t origin = 0;  // where its offset 0 would lie
  std::vector<engine::HookPoint> hooks;
  std::vector<FileOffset> probe_sites;

  RuntimeAddress address_of(FileOffset offset) const { return {origin + offset.value}; }
};

// All that can be learnt of a process before it is stopped.
struct HookTarget {
  // An error says why it must have no hooks, as a clause.
  static Result<HookTarget> examine(engine::Engine& engine, pid_t pid);

  enum class Breakpoints { kNone, kSome, kAll };
  Breakpoints find_breakpoints() const;

  pid_t pid = 0;
  os::ProcessMemory memory;
  std::vector<engine::ModuleRef> code;
  std::vector<AddressRange> code_ranges;
  std::vector<HookedFile> files;
  std::vector<proto::Allocator> allocators;
  std::optional<model::CodeMapping> python;  // the code of CPython
  RuntimeAddress spare_code;                 // see os::StoppedProcess::run()
  AddressRange loader_code;
  RuntimeAddress loader_state;
  uint64_t initial_sp = 0;
};

// The allocators in whatever the process has mapped and `known` lacks, which is added to that.
std::vector<proto::Allocator> find_new_allocators(engine::Engine& engine, pid_t pid,
                                                  std::vector<engine::ModuleRef>& known);

}  // namespace alloctrace::shm

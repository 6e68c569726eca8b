// What any release has injected into a process (see abi/injected.h). The process can write all of
// it, so it is trusted only with that process's own fate.
#pragma once

#include <vector>

#include "abi/injected.h"
#include "os/process_memory.h"

namespace alloctrace::engine {

struct InjectedCopy {
  bool has_sampler() const { return header.sampler_bytes != 0 && header.jump_count != 0; }

  RuntimeAddress base;
  uint64_t inode = 0;
  RuntimeAddress header_address;
  injected_header header{};
};

std::vector<InjectedCopy> find_injected_copies(pid_t pid);

struct InjectedVersion {
  bool operator==(const InjectedVersion&) const = default;

  uint64_t sampler = 0;  // 0 while it is off, and another number after each gap in its samples
  bool has_jumps = false;
};

// It reads no maps, and so is quick.
InjectedVersion read_injected_version(pid_t pid, const std::vector<RuntimeAddress>& headers);

// Whether a tracer that still runs is recording the process through this copy.
bool is_being_recorded(const InjectedCopy& copy, const os::ProcessMemory& memory);

}  // namespace alloctrace::engine

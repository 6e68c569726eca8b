#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "abi/deaths.h"
#include "base/result.h"

namespace alloctrace::engine {

// What the kernel knows of traced processes' memory, limits and deaths. Any thread may call it.
class DeathWatch {
 public:
  virtual ~DeathWatch() = default;

  // Of the latest unsuccessful end of a process with this PID. A later death can take its place.
  // It makes no system call.
  virtual std::optional<death_note> note_of(uint32_t pid) const = 0;
  virtual std::vector<memory_facts> deaths_since(uint64_t time_ns) const = 0;

  // Every living process in the agent's scope, in order of PID, at about a microsecond for each
  // thread on the host. Pass an earlier result as `room` to reuse its memory.
  virtual Result<std::vector<memory_facts>> list_processes(std::vector<memory_facts> room) = 0;
  virtual std::optional<death_note> describe(uint32_t pid) = 0;
};

}  // namespace alloctrace::engine

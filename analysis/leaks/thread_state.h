#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace alloctrace::leaks {

// A thread at its exit stop.
struct ThreadState {
  enum class ExitKind {
    kKilled,   // by a signal, or by another thread's exit or exec
    kThread,   // it called exit
    kProcess,  // it called exit_group
  };
  ExitKind exit_kind = ExitKind::kKilled;
  uint64_t stack_pointer = 0;
  uint64_t red_zone_bytes = 0;  // in use below the stack pointer
  uint64_t thread_pointer = 0;
  std::vector<uint64_t> registers;  // those that may still matter to the program
};

// Nothing unless the calling thread traces `thread` and it is stopped.
std::optional<ThreadState> read_thread_state(pid_t thread);

}  // namespace alloctrace::leaks

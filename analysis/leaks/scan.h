#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "analysis/leaks/heap_block.h"
#include "analysis/leaks/leak_class.h"
#include "analysis/leaks/thread_state.h"
#include "base/addresses.h"
#include "base/result.h"

namespace alloctrace::leaks {

// A process at its end. None of its threads will run again.
struct EndedProcess {
  pid_t held_thread = 0;  // while it is stopped, the memory stays mapped
  std::vector<ThreadState> threads;
  std::vector<ThreadState> finished_threads;  // libc may have kept their stacks for reuse
  std::vector<HeapBlock> blocks;
  std::vector<HeapBlock> inherited_blocks;    // as they were at the fork; in order
  std::vector<AddressRange> jemalloc_memory;  // its bookkeeping there points to every large block
};

struct Finding {
  uint32_t stack = 0;
  LeakClass kind = LeakClass::kDefinite;
  uint32_t owner_stack = 0;  // of the block that an indirect loss hangs from; otherwise `stack`
  uint64_t bytes = 0;
  uint64_t count = 0;
};

struct Scan {
  std::vector<Finding> findings;
  std::string warning;             // why leaks may have been missed
  bool left_out_jemalloc = false;  // its own memory was no root
};

Result<Scan> scan_process(EndedProcess process);

// Both as one list in order of address, without the older blocks whose place has been taken.
std::vector<HeapBlock> overlay_blocks(std::vector<HeapBlock> newer,
                                      const std::vector<HeapBlock>& older);

}  // namespace alloctrace::leaks

// The state of a walk up a stack, which BPF may hand to the daemon half done.
#pragma once

#include "abi/types.h"

enum {
  UNWIND_MAX_FRAMES = 256,
  UNWIND_MAX_HIJACKS = 4,
};

enum unwind_end {
  UNWIND_GOING,
  UNWIND_END_ROOT,
  UNWIND_END_DEPTH_LIMIT,
  UNWIND_END_NO_RULE,
  UNWIND_END_UNREADABLE,
  UNWIND_END_OVERLOAD,
  UNWIND_END_DEFERRED,  // the daemon will finish it
};

// A return address that a pending return probe has replaced on the stack.
struct unwind_hijack {
  __u64 slot;
  __u64 return_address;
};

struct unwind_walk {
  __u64 ip, sp, fp, bx;
  __u64 initial_sp;      // where the process's first instruction found the stack
  __u64 allocator_slot;  // where the return address of the pending allocator call is, or 0
  __u64 trampoline;      // what hijacked slots hold
  struct unwind_hijack hijacks[UNWIND_MAX_HIJACKS];
  __u16 depth;
  __u16 allocator_frames;  // the depth at which allocator_slot was met
  __u8 word_bytes;
  __u8 interrupted;       // ip is an instruction yet to run, not a return address
  __u8 by_frame_pointer;  // the last step had no rule
  __u8 end;
  __u64 may_have_skipped;  // a frame pointer was followed out of code that may keep none
};
